//! What a logged statement means for the followed tables: new columns, or changes that only a
//! repair can find.

use std::collections::BTreeMap;

use datafusion::common::Result;

use super::definition::{MysqlColumn, MysqlDefinition};
use super::dictionary;
use super::follow::MysqlFollower;
use super::statement::{DdlEffect, LoggedStatement};
use super::widening::keeps_values;
use crate::source::change::Event;
use crate::source::{Offset, SourceName};

const AS_TEXT: &str = "a statement was logged as text, where binlog_format=ROW would log its rows";

impl MysqlFollower<'_> {
    pub(super) async fn execute(
        &mut self,
        statement: LoggedStatement,
        offset: Offset,
    ) -> Result<()> {
        let cause = match statement {
            LoggedStatement::Define(effects) => return self.define(effects, offset).await,
            LoggedStatement::DropDatabase(database) => {
                let dropped = self.tables.keys().filter(|name| name.database == database);
                let effects = dropped.map(|name| (name.clone(), DdlEffect::Leaves)).collect();
                return self.define(effects, offset).await;
            }
            LoggedStatement::Write(tables) if self.may_reach_followed(&tables).await? => AS_TEXT,
            LoggedStatement::Call => AS_TEXT,
            LoggedStatement::Lost(cause) => cause,
            _ => return Ok(()),
        };
        self.push_event(
            self.tables.keys().cloned().collect(),
            offset,
            &Event::Unlogged(cause.into()),
        );
        Ok(())
    }

    /// Whether a write that was logged as text may have changed a followed table. Triggers may be
    /// hidden from our user, so a write to any table of a synced database counts.
    async fn may_reach_followed(&mut self, written: &[SourceName]) -> Result<bool> {
        for name in written {
            let is_synced = self.session.subscription.selector.database.matches(&name.database);
            let is_view = dictionary::is_view(&mut self.session.connection, name).await?;
            if self.tables.contains_key(name)
                || self.parents.has(name)
                || is_view.is_some_and(|is_view| is_view || is_synced)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn define(
        &mut self,
        effects: Vec<(SourceName, DdlEffect)>,
        offset: Offset,
    ) -> Result<()> {
        let mut by_table = BTreeMap::<_, Vec<_>>::new();
        for (name, effect) in effects {
            by_table.entry(name).or_default().push(effect);
        }
        by_table.retain(|name, _| self.tables.contains_key(name) || self.parents.has(name));
        if by_table.is_empty() {
            return Ok(());
        }
        // The chunk ends before the DDL, since its cascades must share one set of foreign keys and
        // one schema for each table.
        self.sink.flush().await?;
        self.parents.forget_maps();
        for (name, effects) in &by_table {
            self.repair_stale_cascades(name, effects, offset);
            self.apply_effects(name, effects, offset).await?;
        }
        let may_relink = |effect: &DdlEffect| {
            !matches!(effect, DdlEffect::Emptied | DdlEffect::Reindexed { .. })
        };
        if offset > self.parents.complete_to && by_table.values().flatten().any(may_relink) {
            self.read_foreign_keys().await?;
        }
        self.ends_chunk = true;
        Ok(())
    }

    /// Asks for a repair if cascades before this DDL may have been replayed with the foreign keys
    /// or columns that came only after it.
    fn repair_stale_cascades(&mut self, name: &SourceName, effects: &[DdlEffect], offset: Offset) {
        // Noted at once, since the new foreign key may be dropped before the server is asked for
        // it.
        if let Some(table) =
            self.tables.get_mut(name).filter(|_| effects.contains(&DdlEffect::Linked))
        {
            table.set_cascades(true, &self.session.link, self.sink);
        }
        let is_past = offset <= self.parents.read_at;
        let had_later_columns =
            self.tables.get(name).map_or(is_past, |table| table.offset >= offset);
        let is_in_doubt = |effect: &DdlEffect| match effect {
            DdlEffect::Linked | DdlEffect::Unlinked | DdlEffect::Appears | DdlEffect::Leaves => {
                is_past
            }
            DdlEffect::Altered(words) => {
                had_later_columns || is_past && self.is_referenced(name, words)
            }
            _ => false,
        };
        if !effects.iter().any(is_in_doubt) {
            return;
        }
        let mut doubtful = self.descendants(name);
        if let Some(table) = self.tables.get_mut(name).filter(|table| table.definition().cascades)
            && effects
                .iter()
                .any(|effect| matches!(effect, DdlEffect::Linked | DdlEffect::Unlinked))
        {
            doubtful.push(name.clone());
            table.set_cascades(self.parents.act_on(name), &self.session.link, self.sink);
        }
        let cause = format!("a foreign key that cascades was changed along with {name}");
        self.push_event(doubtful, offset, &Event::Unlogged(cause));
    }

    fn is_referenced(&self, parent: &SourceName, words: &[String]) -> bool {
        let keys = &self.parents.keys;
        let mut columns = keys.referring_to(parent).flat_map(|key| &keys[key].referenced);
        words.first().is_some_and(|verb| verb != "add")
            && columns.any(|name| words.contains(&name.to_lowercase()))
    }

    async fn apply_effects(
        &mut self,
        name: &SourceName,
        effects: &[DdlEffect],
        offset: Offset,
    ) -> Result<()> {
        let Some(table) = self.due(name, offset) else { return Ok(()) };
        let (was_gone, stored) = (table.is_gone, table.definition().clone());
        let appears = |effect: &DdlEffect| {
            *effect == DdlEffect::Appears || was_gone && *effect == DdlEffect::MayAppear
        };
        let last_move =
            effects.iter().rfind(|effect| appears(effect) || **effect == DdlEffect::Leaves);
        table.is_gone = last_move.map_or(was_gone, |effect| *effect == DdlEffect::Leaves);
        if table.is_gone {
            self.sink.event(name, Event::Gone);
            return Ok(());
        }
        if effects.contains(&DdlEffect::Emptied) {
            self.sink.event(name, Event::Truncated);
        }
        let has_new_columns = last_move.is_some()
            || effects.iter().any(|effect| matches!(effect, DdlEffect::Altered(_)));
        // A unique index may be the table's key, or have a hidden column.
        let is_reindexed =
            effects.iter().any(|effect| matches!(effect, DdlEffect::Reindexed { .. }));
        let (mut today, mut is_final) = (None, false);
        if has_new_columns || is_reindexed {
            // The server shows only today's columns. They are those at `offset` if no DDL came
            // since.
            today = self.session.describe(name).await?;
            is_final =
                today.is_some() && !self.lookahead.is_redefined(name, offset, self.session).await?;
        }
        let cause = match last_move {
            Some(_) => Some("another table has taken its name"),
            None => effects
                .iter()
                .find_map(|effect| rewrites(effect, &stored, today.as_ref(), is_final)),
        };
        if let Some(cause) = cause {
            self.sink.event(name, Event::Unlogged(cause.into()));
        }
        let definition = match today {
            Some(today) if is_final => today,
            _ if !has_new_columns => return Ok(()),
            today => outdate(&stored, today.unwrap_or_default().columns, effects),
        };
        if let Some(table) = self.tables.get_mut(name) {
            table.redefine(definition, &self.session.link, self.sink);
        }
        Ok(())
    }
}

/// Why the effect may have changed stored rows, if it may. `today` is the table's present
/// definition, and `is_final` says that no later DDL has changed it.
fn rewrites(
    effect: &DdlEffect,
    stored: &MysqlDefinition,
    today: Option<&MysqlDefinition>,
    is_final: bool,
) -> Option<&'static str> {
    match effect {
        DdlEffect::Rewritten(cause) => Some(cause),
        DdlEffect::Drops(name) if stored.has_in_key(name) => {
            Some("a column of its key was dropped")
        }
        DdlEffect::Drops(name) => {
            today?.column(name).map(|_| "a column was dropped and added again")
        }
        DdlEffect::Modifies(name) => {
            let is_known = is_final && stored.outdated.is_none();
            let both = stored.column(name).zip(today.and_then(|today| today.column(name)));
            let is_safe = is_known && both.is_some_and(|(old, new)| keeps_values(old, new));
            (!is_safe).then_some("a column's type was changed, which may have changed its values")
        }
        DdlEffect::Reindexed { drops: true } if !stored.unique_keys.is_empty() => {
            Some("the index that was dropped may have been its key")
        }
        _ => None,
    }
}

/// Marks a definition as outdated, noting today's form of each column that may have changed.
///
/// A dropped column is removed at once. Otherwise a later DDL could add it again, and no definition
/// in between would show that it was gone. A column of the key stays, since dropping it causes a
/// repair anyway.
fn outdate(
    stored: &MysqlDefinition,
    mut today: Vec<MysqlColumn>,
    effects: &[DdlEffect],
) -> MysqlDefinition {
    let was_in_doubt =
        |name: &str| stored.outdated.iter().flatten().any(|column| column.name == name);
    today.retain(|column| {
        was_in_doubt(&column.name)
            || effects.iter().any(|effect| match effect {
                DdlEffect::Altered(words) => words.contains(&column.name.to_lowercase()),
                effect => matches!(effect, DdlEffect::Appears | DdlEffect::MayAppear),
            })
    });
    let mut columns = stored.columns.clone();
    columns.retain(|column| {
        let name = column.name.to_lowercase();
        stored.has_in_key(&name) || !effects.contains(&DdlEffect::Drops(name))
    });
    MysqlDefinition { columns, outdated: Some(today), ..stored.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drop_shows_even_if_another_ddl_follows_it() {
        let column = |name: &str| MysqlColumn { name: name.into(), ..MysqlColumn::default() };
        let stored = MysqlDefinition {
            columns: ["Id", "A", "b"].map(column).into(),
            key: vec!["Id".into()],
            ..MysqlDefinition::default()
        };
        let today = MysqlDefinition { columns: vec![column("b")], ..MysqlDefinition::default() };
        let drops = ["id", "a"].map(|name| DdlEffect::Drops(name.into()));
        assert_eq!(outdate(&stored, Vec::new(), &drops).columns, ["Id", "b"].map(column));
        let repairs = drops.map(|drop| rewrites(&drop, &stored, Some(&today), false).is_some());
        assert_eq!(repairs, [true, false]);
    }
}
