//! Walks sqlparser's syntax trees with one compiled copy of its traversal.
//!
//! sqlparser's own `visit` is generic over the visitor, and each kind of node can reach nearly every
//! other. So each visitor would add the code for the whole grammar to the build and to the binary.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, Query, Select, Statement, TableFactor, ValueWithSpan, Visit, VisitMut,
    Visitor, VisitorMut,
};

/// Hides the type of a visitor from the traversal.
struct Erased<'a, V: ?Sized>(&'a mut V);

/// Holds on to the value with which a visitor stops, since its type differs between visitors.
struct Stopping<'a, V, Reason> {
    visitor: &'a mut V,
    flow: ControlFlow<Reason>,
}

macro_rules! define_walk {
    ($walk:ident::$method:ident, $visit:ident, $visitor:ident $(, $mut:tt)?) => {
        pub trait $walk: $visit {
            /// In place of sqlparser's `visit`.
            fn $method<V: $visitor>(&$($mut)? self, visitor: &mut V) -> ControlFlow<V::Break> {
                let mut stopping = Stopping { visitor, flow: ControlFlow::Continue(()) };
                _ = self.visit(&mut Erased::<dyn $visitor<Break = ()>>(&mut stopping));
                stopping.flow
            }
        }

        impl<T: $visit> $walk for T {}

        define_walk!(@hooks $visitor, [$($mut)?],
            pre_visit_query post_visit_query: Query,
            pre_visit_select post_visit_select: Select,
            pre_visit_relation post_visit_relation: ObjectName,
            pre_visit_table_factor post_visit_table_factor: TableFactor,
            pre_visit_expr post_visit_expr: Expr,
            pre_visit_statement post_visit_statement: Statement,
            pre_visit_value post_visit_value: ValueWithSpan);
    };
    (@hooks $visitor:ident, $mut:tt, $($($hook:ident)+: $node:ty),+) => {
        // A hook that a later sqlparser adds would otherwise never be called.
        #[deny(clippy::missing_trait_methods)]
        impl<V: $visitor + ?Sized> $visitor for Erased<'_, V> {
            type Break = V::Break;

            $($(fn $hook(&mut self, node: define_walk!(@ref $mut $node)) -> ControlFlow<V::Break> {
                self.0.$hook(node)
            })+)+
        }

        impl<V: $visitor> $visitor for Stopping<'_, V, V::Break> {
            type Break = ();

            $($(fn $hook(&mut self, node: define_walk!(@ref $mut $node)) -> ControlFlow<()> {
                self.visitor.$hook(node).map_break(|reason| self.flow = ControlFlow::Break(reason))
            })+)+
        }
    };
    (@ref [$($mut:tt)?] $node:ty) => { &$($mut)? $node };
}

define_walk!(Walk::walk, Visit, Visitor);
define_walk!(WalkMut::walk_mut, VisitMut, VisitorMut, mut);

struct OnExpression<F>(F);

impl<Reason, F: FnMut(&Expr) -> ControlFlow<Reason>> Visitor for OnExpression<F> {
    type Break = Reason;

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Reason> {
        self.0(expr)
    }
}

impl<Reason, F: FnMut(&mut Expr) -> ControlFlow<Reason>> VisitorMut for OnExpression<F> {
    type Break = Reason;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Reason> {
        self.0(expr)
    }
}

/// Calls `each` on every expression, before its operands.
pub fn walk_expressions<Reason>(
    node: &impl Visit,
    each: impl FnMut(&Expr) -> ControlFlow<Reason>,
) -> ControlFlow<Reason> {
    node.walk(&mut OnExpression(each))
}

/// Calls `each` on every expression, after its operands.
pub fn walk_expressions_mut<Reason>(
    node: &mut impl VisitMut,
    each: impl FnMut(&mut Expr) -> ControlFlow<Reason>,
) -> ControlFlow<Reason> {
    node.walk_mut(&mut OnExpression(each))
}
