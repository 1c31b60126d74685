//! The reference pages say what the code does.

use weirmq_core::settings::SETTINGS;

use crate::harness::*;

fn page(name: &str) -> String {
    std::fs::read_to_string(format!("{}/../../docs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn every_setting_is_listed() {
    let page = page("settings.md");
    let missing: Vec<_> =
        SETTINGS.iter().map(|setting| setting.argument).filter(|name| !page.contains(&format!("`{name}`"))).collect();
    assert_eq!(missing, [""; 0]);
}

fn printed_by(argument: &str) -> String {
    let (succeeded, output, errors) = finish(weirmq().arg(argument), "");
    assert!(succeeded, "{errors}");
    output
}

#[test]
fn every_configuration_key_is_listed() {
    let (page, settings) = (page("configuration.md"), printed_by("config"));
    let assignments = settings.lines().filter_map(|line| line.split_once(" = "));
    let keys: Vec<_> = assignments.map(|(key, _)| key.trim_start_matches("# ").trim()).collect();
    assert!(keys.contains(&"heartbeat"), "{settings}");
    for key in keys {
        assert!(page.contains(key.split('.').next().unwrap()), "{key}");
    }
}

#[test]
fn every_command_is_listed() {
    let (page, help) = (page("cli.md"), printed_by("--help"));
    let section = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let first_lines = section.filter(|line| !line.starts_with("   "));
    let names: Vec<_> = first_lines.filter_map(|line| line.split_whitespace().next()).collect();
    assert!(names.contains(&"serve"), "{help}");
    for name in names.into_iter().filter(|name| *name != "help") {
        assert!(page.contains(&format!("`{name}")), "{name}");
    }
}
