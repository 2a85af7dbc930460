//! Takes the USING column of an outer join from whichever side has a row.
//!
//! DataFusion takes it from the left for a bare name, and for `*` from the table whose name sorts
//! first, so that it would be NULL where only the other side has a row.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, ReplaceSelectElement,
    ReplaceSelectItem, WildcardAdditionalOptions,
};
use itertools::Itertools;

use super::machinery::syntax::binary;
use crate::sql::bind::{VisibleRelation, call};
use crate::sql::names::exactly;

/// What the bare names of shared columns stand for, in one FROM.
#[derive(Default)]
pub struct SharedColumns(Vec<SharedColumn>);

struct SharedColumn {
    name: String,
    value: Expr,
    /// Whether DataFusion would take the same value for the key of a further USING.
    is_leftmost: bool,
}

impl SharedColumns {
    pub fn value_of(&self, name: &str) -> Option<&Expr> {
        self.find(name).map(|column| &column.value)
    }

    fn find(&self, name: &str) -> Option<&SharedColumn> {
        self.0.iter().find(|column| column.name == name)
    }

    /// Notes the columns that a join shares. Its names must be spelt as the tables do.
    pub fn join(
        &mut self,
        operator: &mut JoinOperator,
        left: &[VisibleRelation],
        right: &[VisibleRelation],
    ) {
        use JoinOperator::*;
        let (keeps_left, keeps_right, constraint) = match operator {
            Join(on) | Inner(on) => (false, false, on),
            Left(on) | LeftOuter(on) => (true, false, on),
            Right(on) | RightOuter(on) => (false, true, on),
            FullOuter(on) => (true, true, on),
            _ => return,
        };
        let names = shared_names(constraint, left, right);
        let is_late = names.iter().any(|name| self.find(name).is_some_and(|it| !it.is_leftmost));
        let sides = |name: &String| {
            let ours = self.value_of(name).cloned().or_else(|| qualified(left, name))?;
            Some((ours, qualified(right, name)?))
        };
        let Some(pairs) = names.iter().map(sides).collect::<Option<Vec<_>>>() else { return };
        if is_late {
            let equal = |(ours, theirs)| binary(ours, BinaryOperator::Eq, theirs);
            let equalities = pairs.iter().cloned().map(equal);
            let all = equalities.reduce(|all, next| binary(all, BinaryOperator::And, next));
            *constraint = all.map_or(JoinConstraint::None, JoinConstraint::On);
        } else if !keeps_left && !keeps_right {
            return;
        }
        for (name, (ours, theirs)) in names.into_iter().zip(pairs) {
            let value = match (keeps_left, keeps_right) {
                (true, true) => call("coalesce", [ours, theirs]),
                (false, true) => theirs,
                (_, false) => ours,
            };
            self.0.retain(|column| column.name != name);
            self.0.push(SharedColumn { name, value, is_leftmost: !keeps_right && !is_late });
        }
    }

    /// Has `*` show the shared values, unless it replaces them itself.
    pub fn replace_in(&self, star: &mut WildcardAdditionalOptions) {
        for SharedColumn { name, value, .. } in &self.0 {
            let items =
                &mut star.opt_replace.get_or_insert(ReplaceSelectItem { items: Vec::new() }).items;
            if items.iter().all(|item| item.column_name.value != *name) {
                let (expr, column_name) = (value.clone(), exactly(name.clone()));
                items.push(Box::new(ReplaceSelectElement { expr, column_name, as_keyword: true }));
            }
        }
    }
}

fn shared_names(
    constraint: &JoinConstraint,
    left: &[VisibleRelation],
    right: &[VisibleRelation],
) -> Vec<String> {
    match constraint {
        JoinConstraint::Using(names) => {
            let word = |name: &ObjectName| Some(name.0.last()?.as_ident()?.value.clone());
            names.iter().filter_map(word).collect()
        }
        JoinConstraint::Natural => {
            let names =
                right.iter().flat_map(|relation| &relation.columns).map(|column| &column.name);
            names.filter(|name| qualified(left, name).is_some()).unique().cloned().collect()
        }
        _ => Vec::new(),
    }
}

/// The first column of that name, if its table has a name.
fn qualified(relations: &[VisibleRelation], name: &str) -> Option<Expr> {
    let has_it =
        |relation: &&VisibleRelation| relation.columns.iter().any(|column| column.name == name);
    let table: Ident = relations.iter().find(has_it)?.name.clone()?;
    Some(Expr::CompoundIdentifier(vec![table, exactly(name.to_owned())]))
}
