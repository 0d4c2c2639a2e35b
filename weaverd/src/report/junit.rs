//! JUnit XML, which CI systems show as a table of tests.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::text::printable_lines;
use super::{Record, Status, Style, printable, terminal};

/// One suite holding every record.
pub(super) fn junit(records: &[Record]) -> io::Result<Vec<u8>> {
    let with = |verdict| records.iter().filter(|record| record.verdict() == verdict).count();
    let totals = [
        ("name", "weaver".to_owned()),
        ("tests", records.len().to_string()),
        ("failures", records.iter().filter_map(Record::finding).count().to_string()),
        ("errors", with("error").to_string()),
        ("skipped", with("skipped").to_string()),
        ("time", format!("{:.3}", records.iter().fold(0.0, |sum, record| sum + record.seconds))),
    ];
    let totals = || totals.iter().map(|(name, value)| (*name, value.as_str()));

    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").with_attributes(totals()).write_inner_content(|xml| {
        let suite = xml.create_element("testsuite").with_attributes(totals());
        suite.write_inner_content(|xml| records.iter().try_for_each(|record| case(xml, record)))?;
        Ok(())
    })?;
    Ok([xml.into_inner(), vec![b'\n']].concat())
}

fn case(xml: &mut Writer<Vec<u8>>, record: &Record) -> io::Result<()> {
    let (name, time) = (printable(&record.name), format!("{:.3}", record.seconds));
    let attributes = [("name", name.as_str()), ("classname", "weaver"), ("time", time.as_str())];
    xml.create_element("testcase").with_attributes(attributes).write_inner_content(|xml| {
        let (tag, message) = match &record.status {
            Status::Pass => ("system-out", None),
            Status::Skipped(reason) => ("skipped", Some(reason.clone())),
            Status::Error(reason) => ("error", Some(reason.clone())),
            Status::Failed(finding) => {
                let said = finding.cause.clone().or_else(|| finding.message.clone());
                ("failure", Some(said.unwrap_or_else(|| record.summary())))
            }
        };
        let message = message.as_deref().map(printable);
        xml.create_element(tag)
            .with_attributes(message.as_deref().map(|message| ("message", message)))
            .with_attributes(record.finding().map(|finding| ("type", finding.verdict.name())))
            .write_text_content(BytesText::new(&terminal(record, Style::Plain)))?;
        if let Some(finding) = record.finding().filter(|finding| !finding.output.is_empty()) {
            let output = printable_lines(&finding.output);
            xml.create_element("system-out").write_text_content(BytesText::new(&output))?;
        }
        Ok(())
    })?;
    Ok(())
}
