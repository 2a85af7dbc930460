//! The methods of DataFusion's traits that we would otherwise spell out again and again.

/// Spells out a method of an `#[async_trait]` trait whose body gets its future from elsewhere.
///
/// Under the lifetime bounds of such a method, the compiler cannot reuse its proof that
/// DataFusion's plans and expressions are `Send`, and each new proof takes over ten seconds.
macro_rules! boxed_method {
    (fn $name:ident<$($life:lifetime),+>($($parameters:tt)*) -> $output:ty $body:block) => {
        fn $name<$($life,)+ 'future>(
            $($parameters)*
        ) -> futures::future::BoxFuture<'future, $output>
        where
            $($life: 'future,)+
            Self: 'future,
        $body
    };
}

/// `TableProvider::scan` as a [`boxed_method`], given names for its parameters.
macro_rules! scan_method {
    (|$this:ident, $session:pat_param, $projection:pat_param, $filters:pat_param, $limit:pat_param| $future:expr) => {
        boxed_method! {
            fn scan<'a, 'b, 'c, 'd>(
                &'a $this,
                $session: &'b dyn datafusion::catalog::Session,
                $projection: Option<&'c Vec<usize>>,
                $filters: &'d [datafusion::logical_expr::Expr],
                $limit: Option<usize>,
            ) -> datafusion::common::Result<std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>> {
                $future
            }
        }
    };
}

/// `ExecutionPlan::apply_expressions`, for a node that has none.
macro_rules! holds_no_expressions {
    () => {
        fn apply_expressions(
            &self,
            _: &mut dyn FnMut(
                &std::sync::Arc<dyn datafusion::physical_expr::PhysicalExpr>,
            ) -> Result<datafusion::common::tree_node::TreeNodeRecursion>,
        ) -> Result<datafusion::common::tree_node::TreeNodeRecursion> {
            Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
        }
    };
}
