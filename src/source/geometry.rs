//! Prints a geometry as JSON, with the members in the order that Java's `MySqlTypeUtils` gives.

use bytes::Buf;
use serde_json::{Value, json};

/// How deeply geometry collections may nest.
const MAX_DEPTH: usize = 64;

const TYPES: [&str; 7] = [
    "Point",
    "LineString",
    "Polygon",
    "MultiPoint",
    "MultiLineString",
    "MultiPolygon",
    "GeometryCollection",
];

/// Prints MySQL's stored form: a little-endian SRID, then well-known binary.
pub fn from_mysql(mut stored: &[u8]) -> Option<String> {
    let srid = stored.try_get_u32_le().ok()?;
    to_json(stored, srid)
}

/// Prints two-dimensional well-known binary, or gives `None` if the bytes are anything else.
pub fn to_json(wkb: &[u8], srid: u32) -> Option<String> {
    let mut reader = Wkb { bytes: wkb, little_endian: true };
    let Geometry { name, parts } = reader.shape(0)?;
    let json = json!({ member_of(name): parts, "type": name, "srid": srid });
    reader.bytes.is_empty().then(|| json.to_string())
}

fn member_of(name: &str) -> &'static str {
    match name {
        "GeometryCollection" => "geometries",
        _ => "coordinates",
    }
}

struct Geometry {
    name: &'static str,
    parts: Value,
}

/// A cursor over well-known binary.
struct Wkb<'a> {
    bytes: &'a [u8],
    little_endian: bool,
}

impl Wkb<'_> {
    fn shape(&mut self, depth: usize) -> Option<Geometry> {
        if depth > MAX_DEPTH {
            return None;
        }
        self.little_endian = self.bytes.try_get_u8().ok()? == 1;
        let name = *TYPES.get(self.integer()?.checked_sub(1)? as usize)?;
        let parts = match name {
            "Point" => self.point(),
            "LineString" => self.list(Self::point),
            "Polygon" => self.list(|ring| ring.list(Self::point)),
            "GeometryCollection" => self.list(|member| {
                let Geometry { name, parts } = member.shape(depth + 1)?;
                Some(json!({ "type": name, member_of(name): parts }))
            }),
            _ => self.list(|member| Some(member.shape(depth + 1)?.parts)),
        }?;
        Some(Geometry { name, parts })
    }

    fn list(&mut self, item: impl Fn(&mut Self) -> Option<Value>) -> Option<Value> {
        (0..self.integer()?).map(|_| item(self)).collect()
    }

    fn point(&mut self) -> Option<Value> {
        Some(json!([self.coordinate()?, self.coordinate()?]))
    }

    fn coordinate(&mut self) -> Option<Value> {
        let value = match self.little_endian {
            true => self.bytes.try_get_f64_le().ok()?,
            false => self.bytes.try_get_f64().ok()?,
        };
        let whole = value.fract() == 0.0 && value.abs() < 1e15;
        Some(if whole { json!(value as i64) } else { json!(value) })
    }

    fn integer(&mut self) -> Option<u32> {
        match self.little_endian {
            true => self.bytes.try_get_u32_le().ok(),
            false => self.bytes.try_get_u32().ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POINT: &str = "0101000000000000000000F03F0000000000000440";

    #[test]
    fn a_point_keeps_its_reference_system() {
        let stored = hex::decode(format!("E6100000{POINT}")).unwrap();
        let expected = r#"{"coordinates":[1,2.5],"type":"Point","srid":4326}"#;
        assert_eq!(from_mysql(&stored).unwrap(), expected);
    }

    #[test]
    fn a_collection_lists_its_members_and_a_cut_one_is_refused() {
        let wkb = hex::decode(format!("000000000700000001{POINT}")).unwrap();
        let expected = r#"{"geometries":[{"type":"Point","coordinates":[1,2.5]}],"type":"GeometryCollection","srid":0}"#;
        assert_eq!(to_json(&wkb, 0).unwrap(), expected);
        assert!((0..wkb.len()).all(|end| to_json(&wkb[..end], 0).is_none()));
    }
}
