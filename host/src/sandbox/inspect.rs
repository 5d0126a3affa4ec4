//! Tells from a component's imports and exports what it is, without compiling or running it.

use crate::limits::{self, Exceeded};
use wasmparser::{Chunk, Encoding, Parser, Payload};

const ENGINE: &str = "wasmgrid:grid/engine@";
/// Components for any `0.1.x` work.
const ENGINE_SERIES: &str = "0.1.";

/// The worlds that wasmgrid runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum World {
    /// The guest drives the job.
    Job,
}

/// Why a file is not a job.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum ComponentError {
    #[error("it is not a WebAssembly component")]
    NotWasm,
    #[error("it is a core module and not a component: build it with `wasmgrid build`")]
    CoreModule,
    #[error("it is damaged: {0}")]
    Damaged(#[from] wasmparser::BinaryReaderError),
    #[error(
        "it is built for another world: it exports {0:?}, and a job exports `run` (in Rust, put `#[wasmgrid_sdk::main]` on `main`)"
    )]
    OtherWorld(Vec<String>),
    #[error(
        "it is built for version {0} of the WIT, and this wasmgrid has {ENGINE_SERIES}x: upgrade whichever is older"
    )]
    OtherVersion(String),
    #[error("it imports `{0}`, which the grid does not provide")]
    UnknownImport(String),
    #[error(transparent)]
    Limit(#[from] Exceeded),
}

/// The world that a component is built for.
pub fn inspect(mut bytes: &[u8]) -> Result<World, ComponentError> {
    limits::check_size("the component", bytes.len(), limits::COMPONENT_BYTES)?;
    if !bytes.starts_with(b"\0asm") {
        return Err(ComponentError::NotWasm);
    }
    let (mut parser, mut exports, mut imports) = (Parser::new(0), Vec::new(), Vec::new());
    while let Chunk::Parsed { consumed, payload } = parser.parse(bytes, true)? {
        bytes = &bytes[consumed..];
        match payload {
            Payload::Version { encoding: Encoding::Module, .. } => {
                return Err(ComponentError::CoreModule);
            }
            Payload::ModuleSection { unchecked_range, .. }
            | Payload::ComponentSection { unchecked_range, .. } => {
                bytes = bytes.get(unchecked_range.len()..).unwrap_or_default();
                if bytes.is_empty() {
                    return Err(ComponentError::NotWasm);
                }
            }
            Payload::ComponentImportSection(section) => {
                for import in section {
                    imports.push(import?.name.name);
                }
            }
            Payload::ComponentExportSection(section) => {
                for export in section {
                    exports.push(export?.name.name.to_string());
                }
            }
            Payload::End(_) => break,
            _ => {}
        }
    }
    if !exports.iter().any(|name| name == "run") {
        return Err(ComponentError::OtherWorld(exports));
    }
    for name in imports.into_iter().filter(|name| !name.starts_with("wasi:")) {
        match name.strip_prefix(ENGINE) {
            Some(version) if version.starts_with(ENGINE_SERIES) => {}
            Some(version) => return Err(ComponentError::OtherVersion(version.into())),
            None => return Err(ComponentError::UnknownImport(name.into())),
        }
    }
    Ok(World::Job)
}
