//! Prints the `LockRequest`.

use std::convert::identity;

use proc_macro2::{Ident, Span, TokenStream};
use quote::ToTokens;
use syn::LitStr;
use syn::ext::IdentExt;

use crate::function::Shape;
use crate::model::{Key, Model, Target};
use crate::options::{Duration, Lease, Mode, Wait};

pub(super) struct Request {
    /// For a function that returns a future, its first statements. They evaluate the user's
    /// expressions to owned values, before the arguments can be moved or shadowed.
    pub captures: TokenStream,
    /// A `Result<LockRequest, LockError>`. The scope's client is looked up only here, since a
    /// future may be made outside the scope that it runs in.
    pub expression: TokenStream,
}

impl Request {
    pub fn new(model: &Model, runtime: &TokenStream) -> Self {
        let mut printer = Printer {
            model,
            runtime,
            captures: Vec::new(),
        };
        let expression = printer.request();
        Self {
            captures: printer.captures.into_iter().collect(),
            expression,
        }
    }
}

struct Printer<'a> {
    model: &'a Model<'a>,
    runtime: &'a TokenStream,
    captures: Vec<TokenStream>,
}

impl Printer<'_> {
    fn request(&mut self) -> TokenStream {
        let runtime = self.runtime;
        let (method, keys) = self.keys();
        let (name, settings) = (self.name(), self.settings());
        let request = |client| {
            code! {
                ::core::result::Result::Ok(
                    #runtime::__private::named(#runtime::Client::#method(&#client, #keys), #name)
                        #settings
                )
            }
        };
        if let Some(client) = &self.model.options.client {
            let client = &client.value;
            return request(self.value(
                code!((#client)),
                |client| code!(<#runtime::Client as ::core::clone::Clone>::clone(&#client)),
            ));
        }
        let request = request(code!(__client));
        code! {
            match #runtime::client() {
                ::core::result::Result::Ok(__client) => #request,
                ::core::result::Result::Err(__error) => ::core::result::Result::Err(__error),
            }
        }
    }

    /// The client's method and its argument.
    fn keys(&mut self) -> (TokenStream, TokenStream) {
        let runtime = self.runtime;
        let keys = match &self.model.target {
            Target::One(key) => {
                let own = |key| code!(#runtime::__private::owned_key(#key));
                return (code!(lock), self.value(displayed(key), own));
            }
            Target::List(keys) => {
                let keys = keys.iter().map(displayed);
                code!([#(#runtime::__private::any_key(&#keys)),*])
            }
            Target::Iterator(keys) => keys.to_token_stream(),
        };
        let own = |keys| code!(#runtime::__private::owned_keys(#keys));
        (code!(lock_all), self.value(keys, own))
    }

    /// What metrics call the lock: its template, or failing that its function.
    fn name(&self) -> TokenStream {
        if let Some(templates) = self.model.target.templates() {
            return templates.to_token_stream();
        }
        let function = self.model.function.sig.ident.unraw().to_string();
        code!(::core::concat!(::core::module_path!(), "::", #function))
    }

    fn settings(&mut self) -> TokenStream {
        let options = self.model.options;
        let mut calls = Vec::new();
        if let Some(wait) = &options.wait {
            calls.push(match &wait.value {
                Wait::Forever => code!(wait_forever()),
                Wait::For(wait) => self.with_duration(&code!(wait), wait),
            });
        }
        if let Some(lease) = &options.lease {
            let kind = match &lease.value {
                Lease::Auto => code!(Auto),
                Lease::Renewed(length) => self.with_duration(&code!(Renewed), length),
                Lease::Fixed(length) => self.with_duration(&code!(Fixed), length),
            };
            let runtime = self.runtime;
            calls.push(code!(lease(#runtime::Lease::#kind)));
        }
        if let Some(max_hold) = &options.max_hold {
            calls.push(self.with_duration(&code!(max_hold), &max_hold.value));
        }
        if let Some(mode) = &options.mode {
            calls.push(match mode.value {
                Mode::Read => code!(read()),
                Mode::Write => code!(write()),
            });
        }
        if let Some(count) = &options.max_holders {
            let count = self.value(count.value.to_token_stream(), identity);
            calls.push(code!(max_holders(#count)));
        }
        if options.fair.is_some() {
            calls.push(code!(fair()));
        }
        if let Some(done_for) = &options.done_for {
            calls.push(self.with_duration(&code!(done_for), &done_for.value));
        }
        code!(#(.#calls)*)
    }

    fn with_duration(&mut self, callee: &TokenStream, duration: &Duration) -> TokenStream {
        let duration = match duration {
            Duration::Millis(millis) => code!(::core::time::Duration::from_millis(#millis)),
            // With the type stated here, a mismatch is reported without a trip into the runtime.
            Duration::Expr(expr) => self.value(
                code!({ let __duration: ::core::time::Duration = #expr; __duration }),
                identity,
            ),
        };
        code!(#callee(#duration))
    }

    /// The user's expression, or the variable that has captured it by way of `own`.
    fn value(
        &mut self,
        expression: TokenStream,
        own: impl FnOnce(TokenStream) -> TokenStream,
    ) -> TokenStream {
        if !matches!(self.model.shape, Shape::Deferred(_)) {
            return expression;
        }
        let name = format!("__captured_{}", self.captures.len());
        let name = Ident::new(&name, Span::mixed_site());
        let owned = own(expression);
        self.captures.push(code!(let #name = #owned;));
        name.to_token_stream()
    }
}

fn displayed(key: &Key) -> TokenStream {
    match key {
        Key::Display(key) => code!(&(#key)),
        Key::Template {
            written,
            format,
            arguments,
        } => {
            let format = LitStr::new(format, Span::mixed_site().located_at(written.span()));
            // Without parentheses, `{id = 3}` would be taken for a named argument.
            code!(::core::format_args!(#format #(, (#arguments))*))
        }
    }
}
