//! `run`

#[cfg(unix)]
use super::Outcome;

#[cfg(unix)]
pub(super) async fn run(config: &super::resources::Config) -> Outcome {
    let (settings, mappings) = config.read()?;
    if let Some(mapping) = mappings.iter().find(|mapping| !mapping.has_command()) {
        return Err(mapping
            .mistake("handler", "`pollwright run` has no handlers of its own; give this mapping a `command`")
            .into());
    }
    let mut worker = crate::Worker::with_settings(settings);
    for mapping in mappings {
        let function = crate::lambda::process::start(
            mapping.name(),
            mapping
                .function
                .command
                .iter()
                .map(|word| word.reveal().map(String::from))
                .collect::<Result<_, _>>()
                .map_err(|problem| mapping.mistake("command", problem))?,
        )
        .await?;
        worker = worker.map_batch(crate::Mapping(mapping), function);
    }
    worker.run().await?;
    Ok(true)
}
