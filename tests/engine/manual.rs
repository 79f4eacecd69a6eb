//! The examples in the docs that are not Rust. Those that are run as doctests.

use pollwright::{FailureNote, StreamLetter};

const DEPLOYING: &str = include_str!("../../docs/deploying.md");

/// A page's code blocks in this language.
pub fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn the_dead_letters_shown_can_be_read() {
    let mut examples = blocks(include_str!("../../docs/formats.md"), "json");
    assert_eq!(serde_json::from_str::<FailureNote>(examples.next().unwrap()).unwrap().attempts, 3);
    assert_eq!(
        serde_json::from_str::<StreamLetter>(examples.next().unwrap()).unwrap().data,
        &b"\0\xffhi"[..]
    );
}

#[test]
fn the_cloudformation_examples_set_parameters_that_exist() {
    let template = include_str!("../../templates/cloudformation/worker.yaml");
    let parameters = template.split("\nParameters:").nth(1).unwrap().split("\nConditions:").next().unwrap();
    let examples: Vec<&str> =
        blocks(DEPLOYING, "sh").filter_map(|block| block.split("--parameter-overrides").nth(1)).collect();
    assert_eq!(examples.len(), 3);
    for setting in examples.iter().flat_map(|example| example.split_whitespace()).filter(|&word| word != "\\")
    {
        assert!(parameters.contains(&format!("\n  {}:", setting.split('=').next().unwrap())), "{setting}");
    }
}

#[test]
fn the_terraform_example_sets_exactly_the_required_variables() {
    let variables = include_str!("../../templates/terraform/variables.tf").split("variable \"").skip(1);
    let required =
        variables.filter(|block| !block.contains("\n  default ")).filter_map(|block| block.split('"').next());
    let settings =
        blocks(DEPLOYING, "hcl").flat_map(str::lines).filter_map(|line| Some(line.split_once('=')?.0.trim()));
    assert_eq!(settings.collect::<Vec<_>>(), ["source"].into_iter().chain(required).collect::<Vec<_>>());
}
