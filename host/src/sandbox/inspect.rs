//! Checks a component's imports and exports against the worlds, without compiling or running it.

use crate::limits::{self, Exceeded};
use wasmparser::component_types::{ComponentDefinedType, ComponentEntityType, ComponentValType};
use wasmparser::types::Types;
use wasmparser::{Parser, Payload, ValidPayload, Validator, WasmFeatures};

const PACKAGE: &str = "wasmgrid:grid/";
/// Components for any `0.1.x` work.
const SERIES: &str = "0.1.";

/// The records of `wit/map-reduce.wit`, each after those that it holds.
const RECORDS: [(&str, &str); 4] = [
    ("column", "record { bytes: list<u8>, lengths: list<u32> }"),
    ("pairs", "record { keys: column, values: column }"),
    ("groups", "record { keys: column, counts: list<u32>, values: column }"),
    ("failure", "record { message: string, index: option<u32> }"),
];
const SIGNATURES: [(&str, &str); 4] = [
    ("run", "func() -> result<_, string>"),
    ("map", "func(string) -> result<pairs, failure>"),
    ("reduce", "func(groups, bool) -> result<pairs, failure>"),
    ("combine", "func(groups) -> result<column, failure>"),
];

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
        "it is built for another world: it exports {0:?}, and a job exports `run` (in Rust, put `#[wasmgrid_sdk::main]` on `main`), or `map` and `reduce`"
    )]
    OtherWorld(Vec<String>),
    #[error("it does not export `{0}`, which the `map-reduce` world needs")]
    MissingExport(&'static str),
    #[error("its export `{name}` must be `{wanted}`, and is `{found:.300}`")]
    WrongExport { name: &'static str, wanted: &'static str, found: String },
    #[error(
        "it is built for version {0} of the WIT, and this wasmgrid has {SERIES}x: upgrade whichever is older"
    )]
    OtherVersion(String),
    #[error("it imports `{0}`, which its world does not provide")]
    UnknownImport(String),
    #[error(transparent)]
    Limit(#[from] Exceeded),
}

/// Refuses a file that is not a component of one of the worlds.
pub fn inspect(bytes: &[u8]) -> Result<(), ComponentError> {
    limits::check_size("the component", bytes.len(), limits::COMPONENT_BYTES)?;
    if Parser::is_core_wasm(bytes) {
        return Err(ComponentError::CoreModule);
    } else if !Parser::is_component(bytes) {
        return Err(ComponentError::NotWasm);
    }
    let Outline { types, imports, exports } = Outline::of(bytes)?;
    let has = |name| exports.contains(&name);
    let (needed, interfaces): (&[_], &[_]) = if has("run") {
        (&["run"], &["engine"])
    } else if ["map", "reduce", "combine"].into_iter().any(has) {
        (&["map", "reduce"], &["batches", "context"])
    } else {
        return Err(ComponentError::OtherWorld(exports.into_iter().map(Into::into).collect()));
    };
    for name in imports {
        let is_type = types
            .component_item_for_import(name)
            .is_some_and(|item| matches!(item.ty, ComponentEntityType::Type { .. }));
        match name.strip_prefix(PACKAGE).and_then(|name| name.split_once('@')) {
            Some((_, version)) if !version.starts_with(SERIES) => {
                return Err(ComponentError::OtherVersion(version.into()));
            }
            Some((interface, _)) if interfaces.contains(&interface) => {}
            None if is_type || name.starts_with("wasi:") => {}
            _ => return Err(ComponentError::UnknownImport(name.into())),
        }
    }
    for (name, wanted) in SIGNATURES.into_iter().filter(|(name, _)| *name == "run" || !has("run")) {
        match types.component_item_for_export(name).map(|item| signature(&types, item.ty)) {
            Some(found) if found != wanted => {
                return Err(ComponentError::WrongExport { name, wanted, found });
            }
            None if needed.contains(&name) => return Err(ComponentError::MissingExport(name)),
            _ => {}
        }
    }
    Ok(())
}

/// The outermost component's side of things.
struct Outline<'a> {
    types: Types,
    imports: Vec<&'a str>,
    exports: Vec<&'a str>,
}

impl<'a> Outline<'a> {
    /// Validates all but the bodies of functions, which take most of the time.
    fn of(bytes: &'a [u8]) -> Result<Self, ComponentError> {
        let mut validator = Validator::new_with_features(WasmFeatures::all());
        let (mut depth, mut imports, mut exports) = (0, Vec::new(), Vec::new());
        for payload in Parser::new(0).parse_all(bytes) {
            let payload = payload?;
            match (validator.payload(&payload)?, payload) {
                (ValidPayload::End(types), _) if depth == 0 => {
                    return Ok(Self { types, imports, exports });
                }
                (ValidPayload::End(_), _) => depth -= 1,
                (ValidPayload::Parser(_), _) => depth += 1,
                (_, Payload::ComponentImportSection(section)) if depth == 0 => {
                    imports.extend(section.into_iter().flatten().map(|import| import.name.name));
                }
                (_, Payload::ComponentExportSection(section)) if depth == 0 => {
                    exports.extend(section.into_iter().flatten().map(|export| export.name.name));
                }
                _ => {}
            }
        }
        Err(ComponentError::NotWasm)
    }
}

/// A function's type, much as WIT writes it.
fn signature(types: &Types, export: ComponentEntityType) -> String {
    let ComponentEntityType::Func(id) = export else { return "not a function".into() };
    let function = &types[id];
    let parameters = Vec::from_iter(function.params.iter().map(|(_, ty)| describe(types, *ty)));
    let result = function.result.map_or(String::new(), |ty| format!(" -> {}", describe(types, ty)));
    format!(
        "{}func({}){result}",
        if function.async_ { "async " } else { "" },
        parameters.join(", ")
    )
}

fn describe(types: &Types, ty: ComponentValType) -> String {
    let inner = |ty: &ComponentValType| describe(types, *ty);
    let either = |ty: &Option<ComponentValType>| ty.as_ref().map_or("_".into(), inner);
    let text = match ty {
        ComponentValType::Primitive(primitive) => primitive.to_string(),
        ComponentValType::Type(id) => match &types[id] {
            ComponentDefinedType::Primitive(primitive) => primitive.to_string(),
            ComponentDefinedType::List { element, .. } => format!("list<{}>", inner(element)),
            ComponentDefinedType::Option { ty, .. } => format!("option<{}>", inner(ty)),
            ComponentDefinedType::Result { ok, err, .. } => {
                format!("result<{}, {}>", either(ok), either(err))
            }
            ComponentDefinedType::Tuple(tuple) => {
                format!("tuple<{}>", Vec::from_iter(tuple.types.iter().map(inner)).join(", "))
            }
            ComponentDefinedType::Record(record) => {
                let fields =
                    record.fields.iter().map(|(name, ty)| format!("{name:.40}: {}", inner(ty)));
                format!("record {{ {} }}", Vec::from_iter(fields).join(", "))
            }
            _ => "...".into(),
        },
    };
    RECORDS.iter().find(|(_, fields)| *fields == text).map_or(text, |(name, _)| name.to_string())
}
