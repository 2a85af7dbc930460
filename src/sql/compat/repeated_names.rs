//! DataFusion refuses a select list in which two columns would get one name, such as
//! `SELECT NULL, NULL` or `SELECT id, *`. We name the repeats as it does those of a derived table:
//! `NULL:1`, `id:1`.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use datafusion::common::DataFusionError;
use datafusion::sql::sqlparser::ast::{Expr, Ident, Select, SelectItem, VisitorMut};

use super::machinery::syntax::take;

pub struct DuplicateRenamer;

impl VisitorMut for DuplicateRenamer {
    type Break = DataFusionError;

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        let is_everything = |item: &SelectItem| matches!(item, SelectItem::Wildcard(options) if options.to_string().is_empty());
        let has_all_columns = select.projection.iter().any(is_everything);
        let is_one_table = matches!(&select.from[..], [only] if only.joins.is_empty());
        // DataFusion tells `a.id` from `b.id`, but neither from a plain `id`.
        let plain = |item: &SelectItem| match item {
            SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.clone()),
            SelectItem::UnnamedExpr(Expr::Identifier(name)) if is_one_table => {
                Some(name.value.clone())
            }
            _ => None,
        };
        let plain_names: HashSet<_> = select.projection.iter().filter_map(plain).collect();
        let mut uses = HashMap::<String, usize>::new();
        for item in &mut select.projection {
            let (expr, name, is_column) = match item {
                SelectItem::UnnamedExpr(expr) if is_qualified(expr, &plain_names) => {
                    let name = expr.to_string().replace('"', "");
                    uses.entry(name.clone()).or_insert(0);
                    (expr, name, false)
                }
                SelectItem::UnnamedExpr(expr) => {
                    let (name, is_column) = name_of(expr);
                    (expr, name, is_column)
                }
                SelectItem::ExprWithAlias { expr, alias } => (expr, alias.value.clone(), false),
                _ => continue,
            };
            let first = usize::from(is_column && has_all_columns);
            let earlier = *uses.entry(name.clone()).and_modify(|n| *n += 1).or_insert(first);
            if earlier > 0 {
                let alias = Ident::with_quote('"', format!("{name}:{earlier}"));
                *item = SelectItem::ExprWithAlias { expr: take(expr), alias };
            }
        }
        ControlFlow::Continue(())
    }
}

/// Whether it is `table.name`, for one of these names.
fn is_qualified(expr: &Expr, names: &HashSet<String>) -> bool {
    matches!(expr, Expr::CompoundIdentifier(path) if matches!(&path[..], [_, name] if names.contains(&name.value)))
}

/// A cast keeps the name of its operand. Also says whether that is a column without a qualifier.
fn name_of(expr: &Expr) -> (String, bool) {
    match expr {
        Expr::Cast { expr, .. } | Expr::Nested(expr) => name_of(expr),
        Expr::Identifier(name) => (name.value.clone(), true),
        Expr::TypedString(literal) => (literal.value.to_string(), false),
        other => (other.to_string(), false),
    }
}
