//! Small tests and constructors for sqlparser's syntax tree.

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, ObjectName, ObjectNamePart, SelectItem, TableAlias,
};

/// The expression of a select item that gives exactly one column.
pub fn expr_of(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

/// Whether the expression calls an aggregate function without OVER.
pub fn is_aggregate(state: &SessionState, expr: &Expr) -> bool {
    let known = state.aggregate_functions();
    matches!(expr, Expr::Function(call)
        if call.over.is_none() && known.contains_key(&call.name.to_string().to_lowercase()))
}

pub fn is_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. })
}

pub fn last_part(name: &mut ObjectName) -> Option<&mut Ident> {
    identifier(name.0.last_mut()?)
}

pub fn identifier(part: &mut ObjectNamePart) -> Option<&mut Ident> {
    match part {
        ObjectNamePart::Identifier(ident) => Some(ident),
        ObjectNamePart::Function(_) => None,
    }
}

/// `AS name`
pub fn table_alias(name: Ident) -> TableAlias {
    TableAlias { explicit: true, name, columns: Vec::new(), at: None }
}
