//! What a job's stages and tasks have cost, for users. Nothing is decided by it.

use crate::contract::Site;
use crate::ids::TaskId;
use crate::status::{StageStatus, TaskTime};
use crate::task::Metrics;
use std::collections::VecDeque;
use std::sync::Arc;

/// A long loop keeps only this many of its latest stages, and this many of its latest tasks.
const STAGES: usize = 1000;
const TASKS: usize = 200_000;

#[derive(Debug, Default)]
pub struct History {
    pub now_micros: u64,
    pub totals: Metrics,
    pub tasks_done: u64,
    pub reports: Vec<(String, String)>,
    pub timeline: VecDeque<TaskTime>,
    /// Each with its tasks' times.
    stages: VecDeque<(StageStatus, Vec<u32>)>,
    stages_added: u32,
}

impl History {
    /// Returns the stage's number.
    pub fn add_stage(&mut self, site: Site, parents: Vec<u32>, tasks: u32) -> u32 {
        if self.stages.len() == STAGES {
            self.stages.pop_front();
        }
        self.stages_added += 1;
        let status = StageStatus {
            number: self.stages_added,
            site,
            parents,
            tasks,
            done: 0,
            running: 0,
            retries: 0,
            started_ms: self.now_micros / 1000,
            elapsed_ms: 0,
            median_micros: 0,
            slowest: None,
            metrics: Metrics::default(),
        };
        self.stages.push_back((status, Vec::new()));
        self.stages_added
    }

    fn entry(&mut self, number: u32) -> Option<&mut (StageStatus, Vec<u32>)> {
        let index = self.stages.len().checked_sub((self.stages_added - number) as usize + 1)?;
        self.stages.get_mut(index)
    }

    pub fn stage(&mut self, number: u32) -> Option<&mut StageStatus> {
        self.entry(number).map(|(status, _)| status)
    }

    /// The stage is a snapshot from an earlier run, and has no tasks to do.
    pub fn mark_reused(&mut self, number: u32) {
        if let Some(stage) = self.stage(number) {
            stage.site.operator += " (reused)";
            stage.tasks = 0;
        }
    }

    /// `done` is how many of the stage's tasks now have a product.
    pub fn add_task(&mut self, task: TaskId, done: u32, worker: Arc<str>, metrics: Metrics) {
        let (now, micros) = (self.now_micros, metrics.run_micros);
        let time = TaskTime {
            stage: task.stage,
            index: task.index,
            worker,
            started_micros: now.saturating_sub(micros),
            micros,
        };
        self.totals += metrics;
        self.tasks_done += 1;
        if let Some((stage, times)) = self.entry(task.stage) {
            times.push(micros.try_into().unwrap_or(u32::MAX));
            (stage.done, stage.elapsed_ms) = (done, (now / 1000).saturating_sub(stage.started_ms));
            stage.metrics += metrics;
            if stage.slowest.as_ref().is_none_or(|slowest| slowest.micros < micros) {
                stage.slowest = Some(time.clone());
            }
            if done == stage.tasks || times.len().is_power_of_two() {
                let middle = (times.len() - 1) / 2;
                stage.median_micros = (*times.select_nth_unstable(middle).1).into();
            }
            if done == stage.tasks {
                *times = Vec::new();
            }
        }
        if self.timeline.len() == TASKS {
            self.timeline.pop_front();
        }
        self.timeline.push_back(time);
    }

    pub fn stages(&self) -> impl DoubleEndedIterator<Item = &StageStatus> {
        self.stages.iter().map(|(status, _)| status)
    }
}

/// What a user could change to make the job faster.
pub fn advice(stages: &[StageStatus], totals: &Metrics) -> Vec<String> {
    const NOTICEABLE_MICROS: u64 = 1_000_000;
    let mut advice = Vec::new();
    let slowest = |stage: &StageStatus| stage.slowest.as_ref().map_or(0, |task| task.micros);
    let skewed = stages.iter().filter(|stage| {
        stage.done > 1 && stage.skew() > 5.0 && slowest(stage) > NOTICEABLE_MICROS / 4
    });
    if let Some((stage, task)) = skewed
        .max_by_key(|stage| slowest(stage))
        .and_then(|stage| Some((stage, stage.slowest.as_ref()?)))
    {
        let read = stages.iter().rfind(|parent| stage.parents.contains(&parent.number));
        advice.push(format!(
            "task {}.{} of {} took {:.0} times the median{}",
            stage.number,
            task.index,
            stage.site,
            stage.skew(),
            read.map_or(String::new(), |parent| format!(": look for a hot key in {}", parent.site)),
        ));
    }
    if totals.replay_micros > NOTICEABLE_MICROS && totals.replay_micros > totals.run_micros / 4 {
        let mut replays =
            stages.iter().map(|stage| stage.metrics.replay_micros).filter(|&micros| micros > 0);
        let (first, last) = (replays.next().unwrap_or(0), replays.next_back().unwrap_or(0));
        let remedy = match stages.last() {
            Some(stage)
                if stage.number > 20
                    && (last > 2 * first || stage.number as usize > stages.len()) =>
            {
                "write the loop with `job.iterate`"
            }
            _ => {
                "move heavy work into `job.compute`, and use `broadcast` in place of a large `collect`"
            }
        };
        let share = 100 * totals.replay_micros / totals.run_micros.max(1);
        advice.push(format!("{share}% of task time went to replaying `main`: {remedy}"));
    }
    if let Some(stage) = stages
        .iter()
        .filter(|stage| stage.metrics.spilled_bytes > 0)
        .max_by_key(|stage| stage.metrics.spilled_bytes)
    {
        let spilled = bytesize::ByteSize(stage.metrics.spilled_bytes);
        advice.push(format!(
            "stage {} ({}) spilled {spilled} to disk: a larger --memory may help",
            stage.number, stage.site
        ));
    }
    advice
}
