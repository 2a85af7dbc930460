//! Which partitions a commit replaces.

use datafusion::common::{Result, ScalarValue, internal_datafusion_err};

use crate::format::binary_row::BinaryRow;
use crate::format::types::DataField;
use crate::table::ScanFilter;

/// The partitions whose files a commit removes, whichever those are by then.
#[derive(Clone, Debug)]
pub enum Overwrite {
    All,
    Partitions(Vec<BinaryRow>),
    /// Those that have all the values of one list, each given with its partition column's position.
    Matching(Vec<Vec<(usize, ScalarValue)>>),
}

impl Overwrite {
    /// `fields` are the partition columns.
    pub fn covers(&self, partition: &BinaryRow, fields: &[DataField]) -> Result<bool> {
        let specs = match self {
            Self::All => return Ok(true),
            Self::Partitions(partitions) => return Ok(partitions.contains(partition)),
            Self::Matching(specs) => specs,
        };
        let values = partition.values(fields)?;
        for spec in specs {
            let mut matches = true;
            for (column, wanted) in spec {
                let missing = || internal_datafusion_err!("there is no partition column {column}");
                let value = values.get(*column).ok_or_else(missing)?;
                matches &= wanted.cast_to(&value.data_type())? == *value;
            }
            if matches {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Keeps the partitions that it covers.
    pub fn filter(&self, fields: Vec<DataField>) -> impl ScanFilter + '_ {
        Covered { overwrite: self, fields }
    }
}

struct Covered<'a> {
    overwrite: &'a Overwrite,
    fields: Vec<DataField>,
}

impl ScanFilter for Covered<'_> {
    fn only_partitions(&self) -> Option<Vec<&BinaryRow>> {
        match self.overwrite {
            Overwrite::Partitions(partitions) => Some(partitions.iter().collect()),
            _ => None,
        }
    }

    fn keep_partitions(&self, partitions: &[BinaryRow]) -> Result<Vec<bool>> {
        partitions.iter().map(|partition| self.overwrite.covers(partition, &self.fields)).collect()
    }
}
