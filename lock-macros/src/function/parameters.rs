//! The names that a function's parameters bind, and what a placeholder means in terms of them.

use proc_macro2::{Group, Ident, Span, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Error, Expr, FnArg, Lifetime, LitStr, PatIdent, ReceiverKind, Result, Signature, TraitBound,
    TypeFnPtr, TypeReference,
};

use super::ungrouped;
use crate::errors::{closest, listed};

/// What `#[async_trait]` calls a parameter whose pattern it has moved into the body.
const ASYNC_TRAIT_PREFIX: &str = "__arg";

pub(crate) struct Parameters(Vec<Ident>);

impl Parameters {
    pub fn of(sig: &Signature) -> Self {
        let mut parameters = Self(Vec::new());
        for input in &sig.inputs {
            match input {
                FnArg::Receiver(receiver) => parameters.0.push(receiver.self_token.into()),
                FnArg::Typed(typed) => parameters.visit_pat_mut(&mut typed.pat.clone()),
            }
        }
        parameters
    }

    pub fn find(&self, name: &Ident) -> Option<&Ident> {
        self.0.iter().find(|bound| bound.unraw() == name.unraw())
    }

    /// The expression in a placeholder of `template`. Its errors will point at the template.
    pub fn placeholder(&self, text: &str, template: &LitStr) -> Result<Expr> {
        let error = |message: String| Error::new_spanned(template, message);
        let tokens = self.resolve(text.parse()?, template.span());
        let expr: Expr = syn::parse2(tokens).map_err(|_| {
            error(format!(
                "`{text}` is not a Rust expression; for braces in the key, write `{{{{` and `}}}}`"
            ))
        })?;
        match subject(&expr).and_then(|name| self.complaint(name)) {
            Some(complaint) => Err(error(complaint)),
            None => Ok(expr),
        }
    }

    /// Gives each parameter's name the hygiene of its declaration: inside `macro_rules!`, no other
    /// span is sure to see it.
    fn resolve(&self, tokens: TokenStream, at: Span) -> TokenStream {
        let resolve_one = |token| {
            let (mut token, span) = match token {
                TokenTree::Group(group) => {
                    let inside = self.resolve(group.stream(), at);
                    (Group::new(group.delimiter(), inside).into(), at)
                }
                TokenTree::Ident(ref name) => match self.find(name) {
                    Some(bound) => (bound.clone().into(), bound.span().located_at(at)),
                    None => (token, at),
                },
                other => (other, at),
            };
            token.set_span(span);
            token
        };
        tokens.into_iter().map(resolve_one).collect()
    }

    /// Refuses a name that is neither a parameter nor plainly a constant.
    fn complaint(&self, name: &Ident) -> Option<String> {
        if self.find(name).is_some() {
            return None;
        }
        let name = name.unraw().to_string();
        let (hidden, names): (Vec<_>, Vec<_>) = (self.0.iter())
            .map(|bound| bound.unraw().to_string())
            .partition(|bound| bound.starts_with(ASYNC_TRAIT_PREFIX));
        if name.starts_with(char::is_uppercase) {
            let twin = names
                .iter()
                .find(|bound| bound.eq_ignore_ascii_case(&name))?;
            return Some(format!(
                "`{name}` is not a parameter; write `{twin}`, or `self::{name}` for a constant"
            ));
        }
        let advice = match closest(&name, names.iter().map(String::as_str)) {
            _ if !hidden.is_empty() => "`#[async_trait]` hides the names in a pattern, so bind \
                 the whole argument and name its field, as in `{request.id}`"
                .to_owned(),
            Some(meant) => format!("did you mean `{meant}`?"),
            None if names.is_empty() => "this function has none".to_owned(),
            None => format!("the parameters are {}", listed(&names)),
        };
        Some(format!("`{name}` is not a parameter; {advice}"))
    }
}

impl VisitMut for Parameters {
    fn visit_pat_ident_mut(&mut self, pattern: &mut PatIdent) {
        self.0.push(pattern.ident.clone());
        visit_mut::visit_pat_ident_mut(self, pattern);
    }
}

/// The name that an expression starts from: `order` in `order.lines[0].sku() % 16`.
fn subject(expr: &Expr) -> Option<&Ident> {
    match ungrouped(expr) {
        Expr::Path(name) => name.path.get_ident(),
        Expr::Binary(binary) => subject(&binary.left),
        Expr::Cast(cast) => subject(&cast.expr),
        Expr::Field(field) => subject(&field.base),
        Expr::Index(index) => subject(&index.expr),
        Expr::MethodCall(call) => subject(&call.receiver),
        Expr::Reference(reference) => subject(&reference.expr),
        Expr::Unary(unary) => subject(&unary.expr),
        _ => None,
    }
}

/// The arguments whose types show that they borrow from the caller.
pub(crate) fn borrowed_arguments(sig: &Signature) -> impl Iterator<Item = &FnArg> {
    sig.inputs.iter().filter(|input| {
        let ty = match input {
            FnArg::Typed(typed) => &typed.ty,
            FnArg::Receiver(receiver) => match &receiver.kind {
                ReceiverKind::Typed(_, ty) => ty,
                ReceiverKind::Reference(_, lifetime, _) => return !is_static(lifetime.as_ref()),
                _ => return false,
            },
        };
        let mut search = FindBorrow(false);
        search.visit_type_mut(&mut ty.clone());
        search.0
    })
}

fn is_static(lifetime: Option<&Lifetime>) -> bool {
    lifetime.is_some_and(|lifetime| lifetime.ident == "static")
}

struct FindBorrow(bool);

impl VisitMut for FindBorrow {
    fn visit_type_reference_mut(&mut self, reference: &mut TypeReference) {
        self.0 |= !is_static(reference.lifetime.as_ref());
    }

    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        // `#[async_trait]` adds its own lifetime to every `impl Trait` argument.
        self.0 |= lifetime.ident != "static" && lifetime.ident != "async_trait";
    }

    // A callback that takes a reference does not hold one.
    fn visit_type_fn_ptr_mut(&mut self, _: &mut TypeFnPtr) {}
    fn visit_trait_bound_mut(&mut self, _: &mut TraitBound) {}
}
