//! The operators that made a dataset, kept for `explain`.

use crate::engine::Site;
use crate::{Dataset, Pipe};
use std::collections::BTreeSet;
use std::fmt::Write;
use std::rc::Rc;

pub(crate) struct Lineage {
    site: Site,
    partitions: u32,
    /// Whether the parent's stage ends here.
    is_stored: bool,
    parents: Vec<Rc<Lineage>>,
}

impl Lineage {
    pub fn new(site: Site, partitions: u32, is_stored: bool, parents: Vec<Rc<Self>>) -> Rc<Self> {
        Rc::new(Self { site, partitions, is_stored, parents })
    }

    /// Lists the stages that end at or before `last`, each after those that it reads.
    fn describe(last: &Rc<Self>) -> String {
        let (mut stages, mut ends) = (Vec::new(), vec![(last, None)]);
        let mut stored = BTreeSet::new();
        while let Some((end, writes)) = ends.pop() {
            let (mut lines, mut seen, mut pending) =
                (Vec::from_iter(writes), BTreeSet::new(), vec![end]);
            while let Some(step) = pending.pop() {
                if !seen.insert(Rc::as_ptr(step)) {
                    continue;
                }
                if !step.is_stored {
                    lines.push(step.site.to_string());
                    pending.extend(&step.parents);
                } else {
                    lines.push(format!("read {}", step.site));
                    if stored.insert(Rc::as_ptr(step)) {
                        ends.push((&step.parents[0], Some(format!("write {}", step.site))));
                    }
                }
            }
            lines.dedup();
            stages.push((end.partitions, lines));
        }
        let mut text = String::new();
        for (number, (partitions, lines)) in (1..).zip(stages.iter().rev()) {
            let _ = writeln!(text, "stage {number}, {partitions} partitions");
            lines.iter().rev().for_each(|line| _ = writeln!(text, "  {line}"));
        }
        text
    }
}

impl<T: 'static, P: Pipe<T>> Dataset<T, P> {
    /// Prints the stages that compute this dataset, and the operators in each, and returns the
    /// same text.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let plan = job.range(0..9).map(|x| (x % 2, x)).reduce_by_key(|a, b| a + b).explain();
    /// assert!(plan.contains("stage 2, 256 partitions\n  read reduce_by_key at "));
    /// ```
    pub fn explain(&self) -> String {
        let text = Lineage::describe(&self.facts.lineage);
        print!("{text}");
        text
    }
}
