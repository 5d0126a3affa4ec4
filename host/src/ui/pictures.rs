//! Lays out a job's stage graph and its timeline, in the units of their SVG.

use crate::status::{StageStatus, TaskTime, duration};
use std::collections::BTreeMap;

pub struct Graph<'a> {
    pub width: u32,
    pub height: u32,
    pub nodes: Vec<Node<'a>>,
    /// SVG paths.
    pub edges: Vec<String>,
}

pub struct Node<'a> {
    pub stage: &'a StageStatus,
    pub x: u32,
    pub y: u32,
    /// The width of its progress bar.
    pub filled: u32,
    pub title: String,
    pub source: String,
}

impl<'a> Graph<'a> {
    pub const NODE_WIDTH: u32 = 190;
    pub const NODE_HEIGHT: u32 = 62;
    const GAP: u32 = 36;

    /// Each stage stands one column to the right of the last that it reads.
    pub fn of(stages: &'a [StageStatus]) -> Self {
        let (mut places, mut heights) =
            (BTreeMap::<u32, (u32, u32)>::new(), BTreeMap::<u32, u32>::new());
        let mut graph = Self { width: 0, height: 0, nodes: Vec::new(), edges: Vec::new() };
        let mut after_last_action = 0;
        for stage in stages {
            let parents: Vec<_> =
                stage.parents.iter().filter_map(|parent| places.get(parent).copied()).collect();
            let x = parents
                .iter()
                .map(|(x, _)| x + Self::NODE_WIDTH + Self::GAP)
                .fold(after_last_action, u32::max);
            let y = *heights.entry(x).and_modify(|y| *y += Self::NODE_HEIGHT + 14).or_default();
            // A stage that nothing reads ends an action, and later ones ran after it.
            if !stages.iter().any(|later| later.parents.contains(&stage.number))
                && stage.done == stage.tasks
            {
                after_last_action = x + Self::NODE_WIDTH + Self::GAP;
            }
            for (from_x, from_y) in parents {
                let (start, from_y, to_y) = (
                    from_x + Self::NODE_WIDTH,
                    from_y + Self::NODE_HEIGHT / 2,
                    y + Self::NODE_HEIGHT / 2,
                );
                // An edge that skips columns dips below the stages in them.
                let dip = if x - start > Self::GAP { Self::NODE_HEIGHT } else { 0 };
                graph.edges.push(format!(
                    "M{start} {from_y}C{} {} {} {} {x} {to_y}",
                    start + 24,
                    from_y + dip,
                    x - 24,
                    to_y + dip
                ));
                graph.height = graph.height.max(from_y.max(to_y) + dip);
            }
            places.insert(stage.number, (x, y));
            (graph.width, graph.height) = (
                graph.width.max(x + Self::NODE_WIDTH + 2),
                graph.height.max(y + Self::NODE_HEIGHT + 2),
            );
            let filled = (u64::from(Self::NODE_WIDTH - 20) * u64::from(stage.done))
                .checked_div(stage.tasks.into());
            let file = stage.site.file.rsplit(['/', '\\']).next().unwrap_or_default();
            graph.nodes.push(Node {
                stage,
                x: x + 1,
                y: y + 1,
                filled: filled.map_or(Self::NODE_WIDTH - 20, |filled| filled as u32),
                title: format!("{} {:.22}", stage.number, stage.site.operator),
                source: if file.is_empty() {
                    String::new()
                } else {
                    format!("{file:.18}:{}", stage.site.line)
                },
            });
        }
        graph
    }
}

#[derive(Default)]
pub struct Timeline {
    pub height: u32,
    pub span: String,
    /// Each worker's name, and where its lanes start.
    pub workers: Vec<(String, u32)>,
    pub bars: Vec<Bar>,
    /// What the slowest task is.
    pub slowest: Option<String>,
}

pub struct Bar {
    pub x: f32,
    pub y: u32,
    pub width: f32,
    pub class: String,
    first: TaskTime,
    /// Neighbours too small to tell apart share a bar, so the page is small however many there are.
    tasks: u32,
}

impl Bar {
    pub fn title(&self) -> String {
        match self.tasks {
            1 => format!(
                "task {}.{}, {}",
                self.first.stage,
                self.first.index,
                duration(self.first.micros)
            ),
            tasks => format!("{tasks} short tasks, from stage {}", self.first.stage),
        }
    }
}

impl Timeline {
    pub const LANE: u32 = 16;
    const LEFT: f32 = 150.0;
    const WIDTH: f32 = 950.0;
    const WORKERS: usize = 50;
    const LANES: usize = 16;

    pub fn of(mut tasks: Vec<TaskTime>, stages: &[StageStatus]) -> Self {
        // The stages also know of slow tasks that are still running.
        let slowest = stages
            .iter()
            .filter_map(|stage| Some((stage.slowest.clone()?, stage)))
            .max_by_key(|(task, _)| task.micros);
        let Some((slowest, stage)) = slowest else { return Self::default() };
        let is_slowest =
            |task: &TaskTime| (task.stage, task.index) == (slowest.stage, slowest.index);
        tasks.retain(|task| !is_slowest(task));
        tasks.push(slowest.clone());
        tasks.sort_by_key(|task| {
            (task.worker != slowest.worker, task.worker.clone(), task.started_micros)
        });
        let start = tasks.iter().map(|task| task.started_micros).min().unwrap_or(0);
        let span = tasks
            .iter()
            .map(|task| task.started_micros + task.micros - start)
            .max()
            .unwrap_or(0)
            .max(1);
        let scale = |micros: u64| micros as f32 / span as f32 * Self::WIDTH;
        let label = format!(
            "task {}.{} of {}: {} on {}",
            slowest.stage,
            slowest.index,
            stage.site,
            duration(slowest.micros),
            slowest.worker
        );
        let mut timeline = Self { span: duration(span), slowest: Some(label), ..Self::default() };
        for own in tasks.chunk_by(|a, b| a.worker == b.worker).take(Self::WORKERS) {
            timeline.workers.push((format!("{:.20}", own[0].worker), timeline.height));
            // The last bar of each lane.
            let mut lanes = Vec::<usize>::new();
            for task in own {
                let (x, width) =
                    (Self::LEFT + scale(task.started_micros - start), scale(task.micros).max(1.0));
                let is_free =
                    |&last: &usize| timeline.bars[last].x + timeline.bars[last].width <= x + 1.5;
                let lane =
                    lanes.iter().position(is_free).unwrap_or(lanes.len().min(Self::LANES - 1));
                let class = if is_slowest(task) {
                    "slowest".into()
                } else {
                    format!("stage{}", task.stage % 5)
                };
                match lanes.get(lane).map(|&last| &mut timeline.bars[last]) {
                    Some(last)
                        if !is_slowest(task)
                            && last.class != "slowest"
                            && x + width - last.x < 4.0 =>
                    {
                        (last.width, last.tasks) =
                            (last.width.max(x + width - last.x), last.tasks + 1);
                    }
                    _ => {
                        lanes.resize(lanes.len().max(lane + 1), 0);
                        lanes[lane] = timeline.bars.len();
                        timeline.bars.push(Bar {
                            x,
                            y: timeline.height + lane as u32 * Self::LANE,
                            width,
                            class,
                            first: task.clone(),
                            tasks: 1,
                        });
                    }
                }
            }
            timeline.height += lanes.len() as u32 * Self::LANE + 8;
        }
        timeline
    }
}
