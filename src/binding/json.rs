//! How a report crosses to TypeScript: as JSON, which both builds can return.

use std::io;

use serde::Serialize;
use serde_json::Serializer;
use serde_json::ser::Formatter;

/// Declares structs that cross as JSON. napi-rs writes their types to `binding.d.ts`, and converts nothing.
macro_rules! reports {
    ($($report:item)*) => {$(
        #[cfg_attr(not(target_family = "wasm"), napi_derive::napi(object, object_from_js = false, object_to_js = false))]
        #[serde_with::skip_serializing_none]
        #[derive(serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        $report
    )*};
}

pub(super) use reports;

/// serde_json writes an infinite number as null. Nothing else in a report is null, since absent fields are left out.
struct KeepsInfinity;

impl Formatter for KeepsInfinity {
    fn write_null<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(b"1e999")
    }
}

pub fn to_json(report: impl Serialize) -> String {
    let mut text = Vec::new();
    report.serialize(&mut Serializer::with_formatter(&mut text, KeepsInfinity)).expect("a report has no maps");
    String::from_utf8(text).expect("JSON is UTF-8")
}
