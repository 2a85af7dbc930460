//! Pushes JSON into an ARRAY, MAP or ROW column. Nothing is pushed where `None` is returned.

use super::ColumnBuilder;
use crate::format::types::{DataField, TypeKind};
use crate::source::json::{Json, Object};

impl ColumnBuilder {
    pub fn json_array(&mut self, array: Json, push: impl Fn(Json, &mut Self)) -> Option<()> {
        let elements: Vec<Json> = array.read()?;
        self.nested(|columns| {
            elements.into_iter().for_each(|element| push(element, &mut columns[0]))
        });
        Some(())
    }

    /// `push` is given 0 with a key, and 1 with a value.
    pub fn json_map(&mut self, map: Json, push: impl Fn(usize, Json, &mut Self)) -> Option<()> {
        let entries = map.entries()?;
        self.nested(|columns| {
            for (key, value) in entries {
                push(0, key, &mut columns[0]);
                push(1, value, &mut columns[1]);
            }
        });
        Some(())
    }

    pub(super) fn parse_nested(&mut self, text: &str) -> Option<()> {
        let json = Json::parse(text).ok()?;
        match &self.kind {
            TypeKind::Array(_) => self.json_array(json, Self::push_json),
            TypeKind::Row(fields) => {
                let members: Object = json.read()?;
                let mut values = vec![Json::NULL; fields.len()];
                for (name, value) in &members.0 {
                    let exact = fields.iter().position(|field| field.name == **name);
                    // A key in another case must not displace one that is spelt as the field.
                    let alike = |field: &DataField| {
                        field.name.eq_ignore_ascii_case(name) && members.get(&field.name).is_none()
                    };
                    values[exact.or_else(|| fields.iter().position(alike))?] = *value;
                }
                self.nested(|columns| {
                    values
                        .into_iter()
                        .zip(columns)
                        .for_each(|(value, column)| Self::push_json(value, column))
                });
                Some(())
            }
            _ => self.json_map(json, |_, value, column| Self::push_json(value, column)),
        }
    }

    fn push_json(value: Json, column: &mut Self) {
        match value.text() {
            _ if value.is_null() => column.null(),
            Some(text) => column.text(&text),
            None => column.unfit(value.raw()),
        }
    }
}
