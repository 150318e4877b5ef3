//! The type of the body's value. Only what the syntax settles is decided here; what the type can
//! do is left to trait bounds, which see through aliases.

use proc_macro2::Span;
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{
    GenericArgument, PathArguments, PathSegment, ReturnType, Signature, Type, TypeImplTrait,
    TypeParamBound, TypeTraitObject, parse_quote_spanned,
};

pub(crate) struct Output(Type);

/// A web framework whose handlers return `impl` its response trait.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Framework {
    Axum,
    Actix,
}

impl Framework {
    pub fn feature(self) -> &'static str {
        match self {
            Self::Axum => "axum",
            Self::Actix => "actix",
        }
    }

    pub fn is_enabled(self) -> bool {
        match self {
            Self::Axum => cfg!(feature = "axum"),
            Self::Actix => cfg!(feature = "actix"),
        }
    }
}

impl Output {
    pub fn declared(sig: &Signature) -> Self {
        Self(match &sig.output {
            ReturnType::Type(_, written) => ungrouped(written).clone(),
            ReturnType::Default => parse_quote_spanned!(near(sig.ident.span())=> ()),
        })
    }

    /// The output of the future that this type is.
    pub fn awaited(&self) -> Self {
        let future = &self.0;
        Self(match future_output(future) {
            Some(output) => ungrouped(output).clone(),
            None => parse_quote_spanned!(self.span()=> <#future as ::core::future::Future>::Output),
        })
    }

    pub fn written(&self) -> &Type {
        &self.0
    }

    /// For generated code whose errors are about this type.
    pub fn span(&self) -> Span {
        let first = self.0.to_token_stream().into_iter().next();
        near(first.map_or_else(Span::call_site, |token| token.span()))
    }

    /// The type as an expression can name it, with `_` for each `impl Trait`.
    pub fn nameable(&self) -> Type {
        let mut nameable = self.0.clone();
        EraseImplTrait(self.span()).visit_type_mut(&mut nameable);
        nameable
    }

    pub fn is_unit(&self) -> bool {
        matches!(&self.0, Type::Tuple(tuple) if tuple.elems.is_empty())
    }

    pub fn is_never(&self) -> bool {
        matches!(self.0, Type::Never(_))
    }

    pub fn is_future(&self) -> bool {
        let is_alias =
            |name: &PathSegment| name.ident == "BoxFuture" || name.ident == "LocalBoxFuture";
        future_output(&self.0).is_some()
            || matches!(&self.0, Type::Path(named) if named.path.segments.last().is_some_and(is_alias))
    }

    pub fn framework(&self) -> Option<Framework> {
        let Type::ImplTrait(opaque) = &self.0 else {
            return None;
        };
        traits(&opaque.bounds).find_map(|bound| match bound.ident.to_string().as_str() {
            "IntoResponse" => Some(Framework::Axum),
            "Responder" => Some(Framework::Actix),
            _ => None,
        })
    }
}

fn near(span: Span) -> Span {
    Span::mixed_site().located_at(span)
}

fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungrouped(&group.elem),
        Type::Paren(paren) => ungrouped(&paren.elem),
        other => other,
    }
}

/// The `T` of `impl Future<Output = T>` or `Pin<Box<dyn Future<Output = T>>>`.
fn future_output(ty: &Type) -> Option<&Type> {
    match ungrouped(ty) {
        Type::ImplTrait(TypeImplTrait { bounds, .. })
        | Type::TraitObject(TypeTraitObject { bounds, .. }) => traits(bounds)
            .find(|bound| bound.ident == "Future" || bound.ident == "IntoFuture")
            .and_then(type_argument),
        Type::Path(named) => {
            let name = named.path.segments.last()?;
            let is_pointer = name.ident == "Pin" || name.ident == "Box";
            type_argument(name)
                .filter(|_| is_pointer)
                .and_then(future_output)
        }
        _ => None,
    }
}

fn traits<'a>(
    bounds: impl IntoIterator<Item = &'a TypeParamBound>,
) -> impl Iterator<Item = &'a PathSegment> {
    bounds.into_iter().filter_map(|bound| match bound {
        TypeParamBound::Trait(bound) => bound.path.segments.last(),
        _ => None,
    })
}

fn type_argument(name: &PathSegment) -> Option<&Type> {
    let PathArguments::AngleBracketed(arguments) = &name.arguments else {
        return None;
    };
    arguments.args.iter().find_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(ty),
        GenericArgument::AssocType(binding) => Some(&binding.ty),
        _ => None,
    })
}

struct EraseImplTrait(Span);

impl VisitMut for EraseImplTrait {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        if let Type::ImplTrait(_) = ungrouped(ty) {
            *ty = parse_quote_spanned!(self.0=> _);
        } else {
            visit_mut::visit_type_mut(self, ty);
        }
    }
}
