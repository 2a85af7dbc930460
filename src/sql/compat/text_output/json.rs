//! Writes JSON with every NULL, and with NaN and the infinities as strings, as Spark does.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use datafusion::arrow::array::{Array, AsArray, Float64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::WriterBuilder;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, make_encoder,
};
use datafusion::common::Result;
use datafusion::datasource::file_format::write::BatchSerializer;

use crate::format::variant::VariantEncoders;

#[derive(Debug)]
pub struct JsonOutput;

impl BatchSerializer for JsonOutput {
    fn serialize(&self, batch: RecordBatch, _: bool) -> Result<Bytes> {
        let options = WriterBuilder::new().with_explicit_nulls(true);
        let options = options.with_encoder_factory(Arc::new(Self));
        let mut writer = options.build::<_, LineDelimited>(Vec::new());
        writer.write(&batch)?;
        Ok(writer.into_inner().into())
    }
}

impl EncoderFactory for JsonOutput {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        static STOCK: LazyLock<EncoderOptions> = LazyLock::new(EncoderOptions::default);
        if !array.data_type().is_floating() {
            return VariantEncoders.make_default_encoder(field, array, &STOCK);
        }
        let values = cast(array, &DataType::Float64)?.as_primitive().clone();
        let encoder = FloatEncoder { values, finite: make_encoder(field, array, &STOCK)? };
        Ok(Some(NullableEncoder::new(Box::new(encoder), array.nulls().cloned())))
    }
}

struct FloatEncoder<'a> {
    values: Float64Array,
    finite: NullableEncoder<'a>,
}

impl Encoder for FloatEncoder<'_> {
    fn encode(&mut self, row: usize, file: &mut Vec<u8>) {
        match self.values.value(row) {
            f64::INFINITY => file.extend(br#""Infinity""#),
            f64::NEG_INFINITY => file.extend(br#""-Infinity""#),
            value if value.is_nan() => file.extend(br#""NaN""#),
            _ => self.finite.encode(row, file),
        }
    }
}
