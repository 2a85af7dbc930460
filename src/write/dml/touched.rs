//! Remembers which stored rows a statement has changed, so that none is changed twice.

use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::datatypes::{UInt32Type, UInt64Type};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, exec_err, internal_err};
use roaring::RoaringTreemap;

use super::select::ClauseRows;
use super::{Modification, Verb};

/// The changed rows of each scanned group.
pub(super) struct Touched(Vec<RoaringTreemap>);

impl Touched {
    pub fn new(groups: usize) -> Touched {
        Touched(vec![RoaringTreemap::new(); groups])
    }

    pub fn count(&self, group: usize) -> u64 {
        self.0[group].len()
    }

    /// Records the rows. DELETE may find a row again, which is then left out; others may not.
    pub fn admit(&mut self, modification: &Modification, rows: ClauseRows) -> Result<ClauseRows> {
        let groups = rows.groups.as_primitive::<UInt32Type>().values();
        let positions = rows.rows.as_primitive::<UInt64Type>().values();
        let mut is_new = Vec::with_capacity(rows.len());
        for (&group, &position) in groups.iter().zip(positions) {
            let Some(touched) = self.0.get_mut(group as usize) else {
                return internal_err!("a changed row lies in no scanned file");
            };
            is_new.push(touched.insert(position));
        }
        match is_new.iter().position(|is_new| !is_new) {
            None => Ok(rows),
            Some(_) if modification.shape.verb == Verb::Delete => {
                rows.filter(&BooleanArray::from(is_new))
            }
            Some(row) => exec_err!(
                "{} changed nothing: more than one source row matches {}; \
                 reduce the source to one row for each row of the target",
                modification.shape.verb,
                describe(modification, &rows, row)?
            ),
        }
    }
}

fn describe(modification: &Modification, rows: &ClauseRows, row: usize) -> Result<String> {
    let (table, schema) = (modification.table().name(), modification.schema());
    let mut key = vec![];
    for (&column, values) in rows.old.iter().filter(|(column, _)| modification.is_fixed(**column)) {
        key.push(format!(
            "{} = {}",
            schema.fields[column].name,
            array_value_to_string(values, row)?
        ));
    }
    Ok(match key.is_empty() {
        true => format!("the same row of {table}"),
        false => format!("the row of {table} with the key {}", key.join(", ")),
    })
}
