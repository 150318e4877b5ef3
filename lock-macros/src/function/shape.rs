//! Finds the code that the lock must cover. A shape that is not understood is refused, because a
//! lock around the making of a future would cover nothing.

use proc_macro2::Span;
use syn::parse::Parser;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Error, Expr, ExprAsync, Item, Macro, Result, Stmt};

use super::{Function, Output, ungrouped, words};

pub(crate) enum Shape {
    Async,
    Blocking,
    Deferred(Deferred),
}

/// A plain `fn` that ends in an async block, which is what `#[async_trait]` makes of a method.
pub(crate) struct Deferred {
    /// What comes before the block. It runs when the function is called, without the lock.
    pub preamble: Vec<Stmt>,
    /// The path of `Box::pin`, if the block is inside a call of it.
    pub pin: Option<Box<Expr>>,
    pub block: Block,
}

impl Shape {
    pub fn of(function: &Function) -> Result<Self> {
        if function.sig.asyncness.is_some() {
            return Ok(Self::Async);
        }
        let output = Output::declared(&function.sig);
        let statements = Block::parse_within.parse2(function.body.statements.clone());
        match statements.map(Deferred::from_statements) {
            Ok(Some(mut deferred)) => {
                deferred.refuse_early_return()?;
                Ok(Self::Deferred(deferred))
            }
            Ok(None) if output.is_future() => Err(Error::new_spanned(
                output.written(),
                "the lock would be released before this future runs; make this an `async fn`, \
                 or end it with `async move { ... }` or `Box::pin(async move { ... })`",
            )),
            Err(syntax) if output.is_future() => Err(syntax),
            _ => Ok(Self::Blocking),
        }
    }
}

impl Deferred {
    fn from_statements(mut statements: Vec<Stmt>) -> Option<Self> {
        let Stmt::Expr(tail, None) = statements.pop()? else {
            return None;
        };
        let (pin, future) = match ungrouped(&tail) {
            Expr::Call(call) if call.args.len() == 1 && is_box_pin(&call.func) => {
                (Some(call.func.clone()), ungrouped(&call.args[0]))
            }
            other => (None, other),
        };
        let Expr::Async(ExprAsync { block, .. }) = future else {
            return None;
        };
        Some(Self {
            preamble: statements,
            pin,
            block: block.clone(),
        })
    }

    fn refuse_early_return(&mut self) -> Result<()> {
        let mut search = FindReturn(None);
        for statement in &mut self.preamble {
            search.visit_stmt_mut(statement);
        }
        search.0.map_or(Ok(()), |span| {
            let message = "the future returned here would run without the lock; \
                 move this `return` into the async block at the end";
            Err(Error::new(span, message))
        })
    }
}

fn is_box_pin(function: &Expr) -> bool {
    let Expr::Path(function) = ungrouped(function) else {
        return false;
    };
    let mut names = function.path.segments.iter().rev().map(|part| &part.ident);
    names.next().is_some_and(|name| name == "pin") && names.next().is_some_and(|name| name == "Box")
}

/// Finds a `return` that leaves the function itself.
struct FindReturn(Option<Span>);

impl VisitMut for FindReturn {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Return(exit) => self.0 = Some(exit.return_token.span),
            Expr::Async(_) | Expr::Closure(_) => {}
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }

    fn visit_item_mut(&mut self, _: &mut Item) {}

    fn visit_macro_mut(&mut self, call: &mut Macro) {
        if let Some(word) = words(call.tokens.clone())
            .iter()
            .find(|word| *word == "return")
        {
            self.0 = Some(word.span());
        }
    }
}
