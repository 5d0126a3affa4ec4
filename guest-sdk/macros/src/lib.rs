//! The attribute behind `#[wasmgrid_sdk::main]`.

use proc_macro::TokenStream;
use quote::quote;
use syn::{ItemFn, parse::Nothing, parse_macro_input};

/// Makes `fn main(job: &Job) -> Result<()>` the entry point of a job.
#[proc_macro_attribute]
pub fn main(arguments: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as Nothing);
    let function = parse_macro_input!(item as ItemFn);
    let name = &function.sig.ident;
    quote! {
        fn main() -> ::std::process::ExitCode {
            #function

            // Rust wants a `main`, but the grid calls the world's export instead.
            #[cfg(target_arch = "wasm32")]
            #[unsafe(no_mangle)]
            fn __wasmgrid_main(job: &::wasmgrid_sdk::Job) -> ::wasmgrid_sdk::Result<()> {
                #name(job)
            }

            ::wasmgrid_sdk::__started_outside_the_grid(#name)
        }
    }
    .into()
}
