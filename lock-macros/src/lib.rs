//! The `#[distributed_lock]` attribute. Depend on `lock-runtime`, which re-exports it.

// Three stages: `options` and `function` read the input, `model` checks the two against each
// other, and `expand` prints the result and cannot fail.
mod errors;
mod expand;
mod function;
mod model;
mod options;
mod template;

use proc_macro2::TokenStream;

use crate::errors::Errors;
use crate::function::Function;
use crate::model::Model;
use crate::options::Options;

// Documented where lock-runtime re-exports it, so that the examples can run.
#[proc_macro_attribute]
pub fn distributed_lock(
    options: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let item = TokenStream::from(item);
    lock(options.into(), item.clone())
        .unwrap_or_else(|error| {
            // The item stays, so that its callers do not fail too.
            let mut output = error.into_compile_error();
            output.extend(item);
            output
        })
        .into()
}

fn lock(options: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    let mut errors = Errors::default();
    let options = errors.keep(syn::parse2::<Options>(options));
    let function = errors.keep(syn::parse2::<Function>(item));
    let (options, function) = errors.finish(options.zip(function))?;
    Ok(expand::function(&Model::new(&options, &function)?))
}

/// The same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x10c4),
        failure_persistence: None,
        ..Default::default()
    }
}
