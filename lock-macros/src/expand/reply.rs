//! Prints what the function returns in each case.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote_spanned};

use crate::function::Framework;
use crate::model::Model;

pub(super) struct Replies {
    /// Declares `__on_error`. As a function pointer it cannot capture the arguments, which the
    /// body has consumed by the time a loss is reported.
    pub on_error: TokenStream,
    /// The reply for the body's `__value`.
    pub value: TokenStream,
    /// The match arms for `on_busy` and `on_done`.
    pub stand_ins: TokenStream,
    /// The reply for `__error`.
    pub error: TokenStream,
}

impl Replies {
    pub fn new(model: &Model, runtime: &TokenStream) -> Self {
        let options = model.options;
        let mut cases = Cases {
            sides: model.framework.map(|framework| sides(framework, runtime)),
            count: 0,
        };
        let value = cases.next(code!(__value));
        let stand_ins = [
            (code!(Busy), &options.on_busy),
            (code!(Done), &options.on_done),
        ]
        .into_iter()
        .filter_map(|(variant, option)| {
            let reply = cases.next(option.as_ref()?.value.to_token_stream());
            Some(
                code!(::core::result::Result::Err(#runtime::LockError::#variant { .. }) => #reply,),
            )
        })
        .collect();
        Self {
            on_error: on_error(model, runtime),
            value,
            stand_ins,
            error: cases.last(code!(__on_error(__error))),
        }
    }
}

fn on_error(model: &Model, runtime: &TokenStream) -> TokenStream {
    let output = model.output.nameable();
    let convert = if let Some(on_error) = &model.options.on_error {
        on_error.value.to_token_stream()
    } else {
        let reply = match model.framework {
            Some(Framework::Axum) => code!(#runtime::__private::AxumResponse),
            Some(Framework::Actix) => code!(#runtime::__private::ActixResponse),
            None => output.to_token_stream(),
        };
        // With the type written out, an error underlines all of it.
        quote_spanned!(model.output.span()=> <#reply as #runtime::FromLockError>::from_lock_error)
    };
    code!(let __on_error: #runtime::__private::OnError<#output> = #convert;)
}

/// The variants of a type that is a response if both of its sides are.
fn sides(framework: Framework, runtime: &TokenStream) -> (TokenStream, TokenStream) {
    match framework {
        Framework::Axum => (
            code!(::core::result::Result::Ok),
            code!(::core::result::Result::Err),
        ),
        Framework::Actix => (
            code!(#runtime::__private::ActixEither::Left),
            code!(#runtime::__private::ActixEither::Right),
        ),
    }
}

/// A handler's `impl Trait` hides one type, but each case may have its own. They are chained as
/// `Left(a)`, `Right(Left(b))`, `Right(Right(c))`. Other functions' replies are left as they are.
struct Cases {
    sides: Option<(TokenStream, TokenStream)>,
    count: usize,
}

impl Cases {
    fn next(&mut self, reply: TokenStream) -> TokenStream {
        let Some((left, _)) = &self.sides else {
            return reply;
        };
        let reply = self.last(code!(#left(#reply)));
        self.count += 1;
        reply
    }

    fn last(&self, reply: TokenStream) -> TokenStream {
        let Some((_, right)) = &self.sides else {
            return reply;
        };
        (0..self.count).fold(reply, |reply, _| code!(#right(#reply)))
    }
}
