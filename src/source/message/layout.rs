//! The columns that a table's messages have shown, kept for as long as they describe it alike.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;

use super::connect;
use super::decoder::Decoder;
use super::formats::{Message, Types};
use crate::format::types::TypeKind;
use crate::source::json::{Json, Object, Pairs, Text};
use crate::source::mysql_types::MySqlType;
use crate::source::{SourceColumn, SourceName, SourceSchema, TypeMapping};

const MAX_COLUMNS: usize = 4096;

pub struct Layout {
    pub schema: Arc<SourceSchema>,
    pub decoders: Vec<Decoder>,
    places: HashMap<String, usize>,
    types: String,
    key: String,
}

impl Layout {
    /// `record_key` is the Kafka key, whose fields name the table's key if the message does not.
    pub fn new(
        message: &Message,
        record_key: Option<&[u8]>,
        mapping: &TypeMapping,
        zone: Option<Tz>,
    ) -> Result<Self, String> {
        let primary_key = match (message.types, message.key) {
            (Types::Record, _) => vec!["partition".to_owned(), "offset".to_owned()],
            (_, Some(names)) => names.read().ok_or("its key is not an array of names")?,
            (_, None) => record_key.and_then(field_names).unwrap_or_default(),
        };
        let schema = SourceSchema {
            zone,
            compresses_updates: message.compresses_updates,
            parent_database: message.parent_database.as_deref().map(str::to_owned),
            ..SourceSchema::new(
                SourceName::new(&*message.database, &*message.table),
                Vec::new(),
                primary_key,
            )
        };
        let mut layout = Self {
            schema: Arc::new(schema),
            decoders: Vec::new(),
            places: HashMap::new(),
            types: message.types.text().to_owned(),
            key: key_text(message).to_owned(),
        };
        for (column, decoder) in declared_columns(message.types, mapping)? {
            layout.add(column, decoder)?;
        }
        Ok(layout)
    }

    pub fn describes(&self, message: &Message) -> bool {
        self.types == message.types.text() && self.key == key_text(message)
    }

    /// Gives each member of a row that has no column yet one without a type.
    pub fn cover(&mut self, row: &Object) -> Result<(), String> {
        for (index, (name, _)) in row.0.iter().enumerate() {
            if self.place(index, name).is_none() {
                let column = SourceColumn {
                    typed: false,
                    ..SourceColumn::new(&**name, TypeKind::STRING.nullable())
                };
                self.add(column, Decoder::Plain)?;
            }
        }
        Ok(())
    }

    /// Lays a covered row over one cell for each column.
    pub fn spread<'a>(&self, row: &Object<'a>, cells: &mut [Json<'a>]) {
        for (index, (name, value)) in row.0.iter().enumerate() {
            if let Some(place) = self.place(index, name) {
                cells[place] = *value;
            }
        }
    }

    /// Rows nearly always list their columns in order, which saves hashing the name.
    #[inline]
    fn place(&self, guess: usize, name: &str) -> Option<usize> {
        match self.schema.columns.get(guess) {
            Some(column) if column.name == name => Some(guess),
            _ => self.places.get(name).copied(),
        }
    }

    fn add(&mut self, column: SourceColumn, decoder: Decoder) -> Result<(), String> {
        if self.decoders.len() == MAX_COLUMNS {
            return Err(format!("its table has more than {MAX_COLUMNS} columns"));
        }
        if self.places.insert(column.name.clone(), self.decoders.len()).is_some() {
            return Err(format!("it declares the column {} twice", column.name));
        }
        Arc::make_mut(&mut self.schema).columns.push(column);
        self.decoders.push(decoder);
        Ok(())
    }
}

fn key_text<'a>(message: &Message<'a>) -> &'a str {
    message.key.map_or("", Json::raw)
}

fn field_names(key: &[u8]) -> Option<Vec<String>> {
    let mut fields: Object = serde_json::from_slice(key).ok()?;
    if let (Some(_), Some(payload)) = (fields.get("schema"), fields.get("payload")) {
        fields = payload.read()?;
    }
    Some(fields.0.into_iter().map(|(name, _)| name.0.into_owned()).collect())
}

fn declared_columns(
    types: Types,
    mapping: &TypeMapping,
) -> Result<Vec<(SourceColumn, Decoder)>, String> {
    let plain = |name, kind: TypeKind| (SourceColumn::new(name, kind.nullable()), Decoder::Plain);
    match types {
        Types::None => Ok(Vec::new()),
        Types::Record => {
            Ok(vec![plain("partition", TypeKind::Int), plain("offset", TypeKind::BigInt)])
        }
        Types::Connect(schema) => connect::columns(schema, mapping),
        Types::MySql(types) => {
            let Pairs::<Text, Text>(types) =
                types.read().ok_or("its `mysqlType` is not an object of type names")?;
            types.iter().map(|(name, spelling)| mysql_column(name, spelling, mapping)).collect()
        }
    }
}

fn mysql_column(
    name: &str,
    spelling: &str,
    mapping: &TypeMapping,
) -> Result<(SourceColumn, Decoder), String> {
    let known =
        MySqlType::parse(spelling).and_then(|mysql| Some((mysql.to_paimon(mapping)?, mysql)));
    let (kind, mysql) =
        known.ok_or_else(|| format!("the column {name} has the unknown type {spelling}"))?;
    Ok((SourceColumn::new(name, kind.nullable()), Decoder::of_canal(mysql)))
}
