//! Reads the annotated function.

mod output;
mod parameters;
mod shape;

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, Error, Expr, Result, Signature, Visibility, braced, token};

pub(crate) use output::{Framework, Output};
pub(crate) use parameters::{Parameters, borrowed_arguments};
pub(crate) use shape::{Deferred, Shape};

pub(crate) struct Function {
    pub attrs: Vec<Attribute>,
    pub vis: Visibility,
    pub sig: Signature,
    pub inner_attrs: Vec<Attribute>,
    pub body: Body,
}

/// Left as tokens, so that a half-typed body gets rustc's errors and the editor's completions.
pub(crate) struct Body {
    pub braces: Span,
    pub statements: TokenStream,
}

impl Parse for Function {
    fn parse(input: ParseStream) -> Result<Self> {
        let attrs = Attribute::parse_outer(input)?;
        let vis = input.parse()?;
        let sig: Signature = input.parse().map_err(|_| {
            let message = "`#[distributed_lock]` goes on a function or a method";
            Error::new(Span::call_site(), message)
        })?;
        if let Some(constness) = sig.constness {
            let message = "a `const fn` cannot take a lock; remove `const`";
            return Err(Error::new_spanned(constness, message));
        }
        if !input.peek(token::Brace) {
            let message = "there is no body to lock; \
                 put `#[distributed_lock]` on each implementation of this method";
            return Err(Error::new_spanned(sig.ident, message));
        }
        let content;
        let braces = braced!(content in input).span.join();
        let inner_attrs = Attribute::parse_inner(&content)?;
        let statements = content.parse()?;
        Ok(Self {
            attrs,
            vis,
            sig,
            inner_attrs,
            body: Body { braces, statements },
        })
    }
}

/// Sees through parentheses, and the invisible groups in which `macro_rules!` passes fragments.
pub(crate) fn ungrouped(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => ungrouped(&group.expr),
        Expr::Paren(paren) => ungrouped(&paren.expr),
        other => other,
    }
}

/// Every identifier and keyword, at any depth.
pub(crate) fn words(tokens: TokenStream) -> Vec<Ident> {
    let words_in = |token| match token {
        TokenTree::Ident(word) => vec![word],
        TokenTree::Group(group) => words(group.stream()),
        _ => Vec::new(),
    };
    tokens.into_iter().flat_map(words_in).collect()
}
