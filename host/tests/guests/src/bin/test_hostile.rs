//! Breaks the rules of the WIT, without the SDK. The first argument says how.

mod bindings {
    wit_bindgen::generate!({ world: "job", path: "../../../wit" });
}

use bindings::wasmgrid::grid::engine::*;

struct Hostile;

impl bindings::Guest for Hostile {
    fn run() -> Result<(), String> {
        let site = Site { operator: "hostile".into(), file: "here".into(), line: 1 };
        let computed = |partitions, dependencies| {
            declare(&Node::Computed(Computation { partitions, dependencies }), &site)
        };
        let act = |node, first, count, sink, task: &dyn Fn()| {
            start(&Action { node, partitions: Span { first, count }, sink }, &site);
            while next_task().is_some() {
                task();
            }
        };
        let source = computed(2, Vec::new());
        let collect = |node| act(node, 0, 1, Sink::Collect, &|| {});
        let in_task = |task: &dyn Fn()| act(source, 0, 1, Sink::Collect, task);
        let save = |output, format| {
            Sink::Save(Save {
                output,
                format,
                compression: Compression::None,
                partition_column: None,
            })
        };
        match std::env::args().nth(1).unwrap_or_default().as_str() {
            "cycle" => collect(computed(1, vec![Dependency::Spread(1)])),
            "no_partitions" => collect(computed(0, Vec::new())),
            "whole" => collect(computed(1, vec![Dependency::Whole(source)])),
            "span" => act(source, u32::MAX, 2, Sink::Collect, &|| {}),
            "output" => act(source, 0, 1, save(9, Format::Bytes(String::new())), &|| {}),
            "extension" => {
                act(source, 0, 1, save(0, Format::Bytes("/../../x".into())), &|| write(0, b"x"))
            }
            "shape" => {
                act(source, 0, 1, save(0, Format::Parquet("{\"List\":".repeat(100_000))), &|| {
                    write(0, b"x")
                })
            }
            "partition" => in_task(&|| write(1 << 30, b"x")),
            "stored" => in_task(&|| _ = Reader::new(Source::Stored((7, 7)))),
            "file" => in_task(&|| {
                _ = Reader::new(Source::File(FileRange {
                    node: source,
                    partition: 0,
                    segment: 0,
                    start: 0,
                    end: 9,
                }))
            }),
            "nested" => in_task(&|| collect(source)),
            "answer" => _ = answer(99, 0),
            "write" => write(0, b"x"),
            "round" => end_round(5, b""),
            other => return Err(format!("there is no scenario `{other}`")),
        }
        Ok(())
    }
}

#[cfg(target_arch = "wasm32")]
bindings::export!(Hostile with_types_in bindings);

fn main() {
    let _ = <Hostile as bindings::Guest>::run;
}
