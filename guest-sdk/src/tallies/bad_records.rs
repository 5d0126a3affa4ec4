//! What happens to a record that cannot be read or transformed: the job fails, or an error budget
//! pays for skipping it.

use super::accumulator::{Accumulator, Scope};
use crate::engine::{self, Site, host};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::fmt::{self, Display};

const SAMPLES: usize = 5;
const SAMPLE_CHARS: usize = 300;

/// How many bad records an operator or reader may skip, over the whole job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorBudget {
    /// At most this many.
    Records(u64),
    /// At most this share of its records, from 0 to 1.
    Fraction(f64),
}

impl Display for ErrorBudget {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Records(count) => write!(f, "{count}"),
            Self::Fraction(fraction) => write!(f, "{}%", fraction * 100.0),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Skipped {
    seen: u64,
    bad: u64,
    samples: Vec<String>,
}

impl Skipped {
    fn merge(mut self, later: Self) -> Self {
        self.samples.extend(later.samples);
        self.samples.truncate(SAMPLES);
        Self { seen: self.seen + later.seen, bad: self.bad + later.bad, samples: self.samples }
    }
}

impl Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} of {} records, such as", self.bad, self.seen)?;
        self.samples.iter().try_for_each(|sample| write!(f, "\n    {sample}"))
    }
}

thread_local!(static BUDGETED: RefCell<Vec<Policy>> = const { RefCell::new(Vec::new()) });

/// How one operator treats bad records.
#[derive(Clone, Copy)]
pub(crate) struct Policy {
    site: Site,
    budget: Option<(ErrorBudget, Accumulator<Skipped>)>,
}

impl Policy {
    pub fn new(site: Site, budget: Option<ErrorBudget>) -> Self {
        let show = |skipped: &Skipped| (skipped.bad > 0).then(|| skipped.to_string());
        let tally = || Accumulator::new(format!("skipped by {site}"), Skipped::merge, show);
        let policy = Self { site, budget: budget.map(|budget| (budget, tally())) };
        if budget.is_some() {
            BUDGETED.with_borrow_mut(|policies| policies.push(policy));
        }
        policy
    }

    /// Starts on a partition.
    pub fn screen(self, scope: Scope) -> Screen {
        Screen { policy: self, scope, skipped: Skipped::default() }
    }

    fn enforce(self, skipped: &Skipped, saw_all: bool) {
        let Some((budget, _)) = self.budget else { return };
        let is_spent = match budget {
            ErrorBudget::Records(most) => skipped.bad > most,
            ErrorBudget::Fraction(most) => {
                saw_all && skipped.bad as f64 > most * skipped.seen as f64
            }
        };
        if is_spent {
            self.site.fail(format_args!(
                "more bad records than the error budget of {budget}: {skipped}"
            ));
        }
    }
}

/// Sorts the good records of a partition from the bad.
pub(crate) struct Screen {
    policy: Policy,
    scope: Scope,
    skipped: Skipped,
}

impl Screen {
    #[inline(always)]
    pub fn pass<T, E: Display>(&mut self, record: Result<T, E>) -> Option<T> {
        self.skipped.seen += 1;
        record.map_err(|cause| self.reject(&cause)).ok()
    }

    #[cold]
    fn reject(&mut self, cause: &dyn Display) {
        if self.policy.budget.is_none() {
            self.policy.site.fail(format_args!("{cause:#}"));
        }
        self.skipped.bad += 1;
        if self.skipped.samples.len() < SAMPLES {
            let place = engine::position().map(|at| host::locate(at) + ": ").unwrap_or_default();
            let cause: String = format!("{cause:#}").chars().take(SAMPLE_CHARS).collect();
            self.skipped.samples.push(place + &cause);
        }
        self.policy.enforce(&self.skipped, false);
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if let Some((_, tally)) = self.policy.budget {
            tally.add_as(self.scope, self.skipped.seen, std::mem::take(&mut self.skipped));
        }
    }
}

/// Fails the job if a budget is spent. A fraction is not judged by a `partial` action's few records.
pub(crate) fn check_budgets(is_partial: bool) {
    for policy in BUDGETED.with_borrow(Vec::clone) {
        if let Some(skipped) = policy.budget.and_then(|(_, tally)| tally.total()) {
            policy.enforce(&skipped, !is_partial);
        }
    }
}

#[cfg(not(target_arch = "wasm32"))]
pub(crate) fn reset() {
    BUDGETED.take();
}
