//! The columns that a table's messages have shown, kept for as long as they describe it alike.

use std::collections::HashMap;
use std::sync::Arc;

use super::connect;
use super::decoder::ValueDecoder;
use super::encoding::MessageEncoding;
use super::formats::{DeclaredTypes, Message, MessageAction};
use crate::format::types::TypeKind;
use crate::source::json::{Json, Object, Pairs, Text};
use crate::source::mysql_types::MySqlType;
use crate::source::schema::{Omits, Sender};
use crate::source::{SourceColumn, SourceName, SourceSchema, TypeMapping};

const MAX_COLUMNS: usize = 4096;

/// A table's schema and decoders, with the parts of the message that they were derived from.
#[derive(Default)]
pub struct MessageLayout {
    pub schema: Arc<SourceSchema>,
    pub decoders: Vec<ValueDecoder>,
    /// Each column's default, as JSON.
    pub defaults: Vec<Option<String>>,
    places: HashMap<String, usize>,
    types: String,
    key: String,
    record_key: Option<Vec<String>>,
    server: Option<String>,
}

/// A column that a message declares.
pub struct MessageColumn {
    pub column: SourceColumn,
    pub decoder: ValueDecoder,
    pub default: Option<String>,
}

impl MessageColumn {
    fn new(name: &str, kind: TypeKind, decoder: ValueDecoder) -> Self {
        Self { column: SourceColumn::new(name, kind.nullable()), decoder, default: None }
    }
}

/// The server is left out if the option `server-name` chooses it. Only one server is read then, and
/// its name may change without making its tables look like others.
pub fn sender_of(message: &Message, encoding: &MessageEncoding) -> Sender {
    let server = message.server.as_deref().filter(|_| encoding.server.is_none());
    let database = message.parent_database.as_deref();
    Sender { database: database.map(str::to_owned), server: server.map(str::to_owned) }
}

impl MessageLayout {
    /// `record_key` has the table's key as the Kafka record names it, if the message does not.
    pub fn new(
        message: &Message,
        record_key: Option<&[Text]>,
        mapping: &TypeMapping,
        encoding: &MessageEncoding,
    ) -> Result<Self, String> {
        let record_key: Option<Vec<_>> =
            record_key.map(|names| names.iter().map(|name| name.to_string()).collect());
        let primary_key = match (message.types, message.key) {
            (DeclaredTypes::Record, _) => vec!["partition".to_owned(), "offset".to_owned()],
            (_, Some(names)) => names.read().ok_or("its key is not an array of names")?,
            (_, None) => record_key.clone().unwrap_or_default(),
        };
        let primary_key: Vec<_> =
            if primary_key.is_empty() { encoding.key_fields.clone() } else { primary_key };
        let schema = SourceSchema {
            name: SourceName::new(&*message.database, &*message.table),
            zone: encoding.zone,
            omits: message.omits,
            sender: sender_of(message, encoding),
            is_keyless: primary_key.is_empty() && record_key.is_some(),
            spelling: encoding.spelling,
            primary_key,
            ..SourceSchema::default()
        };
        let mut layout = Self {
            schema: Arc::new(schema),
            types: message.types.text().to_owned(),
            key: key_text(message).to_owned(),
            record_key,
            server: message.server.as_deref().map(str::to_owned),
            ..Self::default()
        };
        for declared in declared_columns(message.types, mapping)? {
            layout.add(declared)?;
        }
        Ok(layout)
    }

    pub fn describes(&self, message: &Message) -> bool {
        self.types == message.types.text()
            && self.key == key_text(message)
            && self.schema.omits == message.omits
            && self.schema.sender.database.as_deref() == message.parent_database.as_deref()
            && self.server.as_deref() == message.server.as_deref()
            && (self.has_types() || message.omits != Omits::Nothing || self.has_columns_of(message))
    }

    pub fn has_key(&self, record_key: Option<&[Text]>) -> bool {
        match (&self.record_key, record_key) {
            (Some(own), Some(names)) => own.iter().map(|it| &**it).eq(names.iter().map(|it| &**it)),
            (own, names) => own.is_none() && names.is_none(),
        }
    }

    pub fn has_types(&self) -> bool {
        !self.types.is_empty()
    }

    pub fn is_key(&self, place: usize) -> bool {
        self.schema.primary_key.contains(&self.schema.columns[place].name)
    }

    /// Whether the message's first row has no new column. A new one starts a fresh layout, so that
    /// the sync can see if another column went at the same time, as in a rename.
    fn has_columns_of(&self, message: &Message) -> bool {
        let Some(row) = message.rows.first().filter(|_| message.action != MessageAction::Delete)
        else {
            return true;
        };
        let is_known =
            |(index, (name, _)): (usize, &(Text, Json))| self.place(index, name).is_some();
        row.0.iter().enumerate().all(is_known)
    }

    /// Adds an untyped column for each member of the row that has no column yet.
    pub fn cover(&mut self, row: &Object) -> Result<(), String> {
        for (index, (name, _)) in row.0.iter().enumerate() {
            if self.place(index, name).is_none() {
                let mut declared = MessageColumn::new(name, TypeKind::STRING, ValueDecoder::Plain);
                declared.column.typed = false;
                self.add(declared)?;
            }
        }
        Ok(())
    }

    /// Puts each value of a row into the cell of its column. The row must have been through
    /// `cover`.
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

    fn add(
        &mut self,
        MessageColumn { column, decoder, default }: MessageColumn,
    ) -> Result<(), String> {
        if self.decoders.len() == MAX_COLUMNS {
            return Err(format!("its table has more than {MAX_COLUMNS} columns"));
        }
        if self.places.insert(column.name.clone(), self.decoders.len()).is_some() {
            return Err(format!("it declares the column {} twice", column.name));
        }
        Arc::make_mut(&mut self.schema).columns.push(column);
        self.decoders.push(decoder);
        self.defaults.push(default);
        Ok(())
    }
}

fn key_text<'a>(message: &Message<'a>) -> &'a str {
    message.key.map_or("", Json::raw)
}

fn declared_columns(
    types: DeclaredTypes,
    mapping: &TypeMapping,
) -> Result<Vec<MessageColumn>, String> {
    let plain = |name, kind| MessageColumn::new(name, kind, ValueDecoder::Plain);
    match types {
        DeclaredTypes::None => Ok(Vec::new()),
        DeclaredTypes::Record => {
            Ok(vec![plain("partition", TypeKind::Int), plain("offset", TypeKind::BigInt)])
        }
        DeclaredTypes::Connect(schema) => connect::columns(schema, mapping),
        DeclaredTypes::ConnectKey(schema) => connect::key_columns(schema, mapping),
        DeclaredTypes::MySql(types) => {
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
) -> Result<MessageColumn, String> {
    let known =
        MySqlType::parse(spelling).and_then(|mysql| Some((mysql.to_paimon(mapping)?, mysql)));
    let (kind, mysql) =
        known.ok_or_else(|| format!("the column {name} has the unknown type {spelling}"))?;
    let is_json = mysql.name == "json";
    let mut described = MessageColumn::new(name, kind, ValueDecoder::of_canal(mysql));
    described.column.is_json = is_json;
    Ok(described)
}
