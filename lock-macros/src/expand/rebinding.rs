//! `#[async_trait]` starts a body with `let id = id;` for each argument. If only the attribute uses
//! `id`, rustc would report the new variable as unused, at the parameter.

use proc_macro2::{Ident, Span, TokenStream};
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Pat, Stmt, parse_quote_spanned};

use crate::function::{Body, words};

/// The block, with a use after each rebinding of a name that `options` mentions.
pub(super) fn mark_used(block: &Block, options: TokenStream) -> Body {
    let mut block = block.clone();
    MarkUsed(words(options)).visit_block_mut(&mut block);
    Body {
        braces: block.brace_token.span.join(),
        statements: block.stmts.iter().map(Stmt::to_token_stream).collect(),
    }
}

struct MarkUsed(Vec<Ident>);

impl VisitMut for MarkUsed {
    fn visit_block_mut(&mut self, block: &mut Block) {
        visit_mut::visit_block_mut(self, block);
        for statement in std::mem::take(&mut block.stmts) {
            let name = rebound(&statement).filter(|name| self.0.contains(name));
            let mention =
                name.map(|name| parse_quote_spanned!(Span::mixed_site()=> let _ = &#name;));
            block.stmts.push(statement);
            block.stmts.extend::<Option<Stmt>>(mention);
        }
    }
}

fn rebound(statement: &Stmt) -> Option<&Ident> {
    if let Stmt::Local(local) = statement
        && let Pat::Ident(pattern) = &local.pat
        && let Expr::Path(value) = &*local.init.as_ref()?.expr
        && value.path.is_ident(&pattern.ident)
    {
        return Some(&pattern.ident);
    }
    None
}
