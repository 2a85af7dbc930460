//! DataFusion pairs the columns of `NATURAL`, `USING` and `BY NAME` by their exact spelling. Our
//! names match in any case, so `t(id) NATURAL JOIN u(ID)` would be a cross join. The right side's
//! columns are renamed to the left side's spelling.

use datafusion::sql::sqlparser::ast::{
    Ident, JoinConstraint, ObjectName, SetExpr, TableAliasColumnDef, TableFactor,
};

use super::machinery::syntax::select_from;
use crate::sql::ast::table_alias;
use crate::sql::bind::VisibleColumn;
use crate::sql::names::{exactly, pick, same_letters};

/// Gives the right side's paired columns the left side's spelling, and returns whether any changed.
pub fn respell(
    left: &[VisibleColumn],
    right: &mut [VisibleColumn],
    is_paired: impl Fn(&str) -> bool,
) -> bool {
    let names =
        |columns: &[VisibleColumn]| columns.iter().map(|it| it.name.clone()).collect::<Vec<_>>();
    let (ours, theirs) = (names(left), names(right));
    for column in right.iter_mut().filter(|column| is_paired(&column.name)) {
        if let Some(spelling) = pick(&Ident::new(&column.name), ours.iter().map(String::as_str))
            && !theirs.iter().any(|name| name == spelling)
        {
            spelling.clone_into(&mut column.name);
        }
    }
    names(right) != theirs
}

pub fn pairs(constraint: &JoinConstraint, name: &str) -> bool {
    let is_it = |listed: &ObjectName| {
        let listed = listed.0.last().and_then(|part| part.as_ident());
        listed.is_some_and(|listed| same_letters(&listed.value, name))
    };
    match constraint {
        JoinConstraint::Using(names) => names.iter().any(is_it),
        other => matches!(other, JoinConstraint::Natural),
    }
}

/// Returns the name that the table now has, or `None` if its columns cannot be renamed.
pub fn rename_table(factor: &mut TableFactor, columns: &[VisibleColumn]) -> Option<Ident> {
    let (alias, own_name) = match factor {
        TableFactor::Table { alias, name, .. } => (alias, name.0.last()?.as_ident()?.clone()),
        TableFactor::Derived { alias, .. } => (alias, Ident::new("_right")),
        TableFactor::NestedJoin { alias: alias @ Some(_), .. } => (alias, Ident::new("")),
        _ => return None,
    };
    let alias = alias.get_or_insert(table_alias(own_name));
    let definition = |column: &VisibleColumn| TableAliasColumnDef {
        name: exactly(column.name.clone()),
        data_type: None,
    };
    alias.columns = columns.iter().map(definition).collect();
    Some(alias.name.clone())
}

pub fn rename_query(rows: &mut SetExpr, columns: &[VisibleColumn]) {
    if let Ok(SetExpr::Select(mut select)) = select_from("*", "", rows.clone()) {
        rename_table(&mut select.from[0].relation, columns);
        *rows = SetExpr::Select(select);
    }
}
