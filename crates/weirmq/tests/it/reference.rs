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

#[test]
fn every_configuration_key_and_command_is_listed() {
    let (configuration, commands) = (page("configuration.md"), page("cli.md"));
    let settings = finish(weirmq().arg("config"), "").1;
    for key in settings.lines().filter_map(|line| Some(line.split_once(" = ")?.0.trim_start_matches("# ").trim())) {
        assert!(configuration.contains(key.split('.').next().unwrap()), "{key}");
    }
    let help = finish(weirmq().arg("--help"), "").1;
    let names = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for name in names
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
    {
        assert!(commands.contains(&format!("`{name}")), "{name}");
    }
}
