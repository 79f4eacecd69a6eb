//! What the files describe, whichever kind they are.

use std::collections::BTreeMap;

use serde_json::Value;

use super::source::ImportedSource;
use crate::aws::Arn;
use crate::source::Registry;
use crate::source::admin::import::fields::LambdaFields;
use crate::source::admin::import::{DESCRIPTION, ImportReport, unknown};

#[derive(Default)]
pub(super) struct Found {
    pub functions: Vec<FoundFunction>,
    pub mappings: Vec<FoundMapping>,
    /// What the files say of sources, by their ARNs.
    pub descriptions: BTreeMap<String, Value>,
    pub report: ImportReport,
}

impl Found {
    /// Gives each mapping its source's description, and then the source that would read it here.
    pub fn choose_sources(&mut self, registry: Registry) {
        for mapping in &mut self.mappings {
            if let Some(description) = self.descriptions.get(mapping.source()) {
                mapping.fields.0.insert(DESCRIPTION.into(), description.clone());
            }
            let reader = mapping.candidates(registry).find(|it| it.import.doubt(&mapping.fields).is_none());
            mapping.reader = reader;
        }
    }
}

pub(super) struct FoundFunction {
    pub id: FunctionId,
    pub fields: LambdaFields,
    /// `None` if Lambda itself described it.
    pub declared: Option<Declared>,
}

/// What only a template knows about a function.
pub(super) struct Declared {
    /// Its logical ID, and its key in a `serverless.yml`. The last is the one that its author chose.
    pub labels: Vec<String>,
    /// The aliases that point at this very code.
    pub aliases: Vec<String>,
    /// The code's folder, or why there is none.
    pub folder: Result<String, &'static str>,
    pub notes: Vec<String>,
}

pub(super) struct FoundMapping {
    pub function: FunctionId,
    pub fields: LambdaFields,
    pub origin: MappingOrigin,
    /// Why it may not exist, or may lack something that it must not run without.
    pub doubts: Vec<String>,
    /// The source that would read it here, once all the files are read.
    pub reader: Option<ImportedSource>,
}

impl FoundMapping {
    pub fn new(
        function: FunctionId,
        fields: LambdaFields,
        origin: MappingOrigin,
        doubts: Vec<String>,
    ) -> Self {
        Self { function, fields, origin, doubts, reader: None }
    }

    /// The ARN of its source, or nothing.
    pub fn source(&self) -> &str {
        self.fields.0.get("EventSourceArn").and_then(|arn| arn.as_str()).unwrap_or_default().trim()
    }

    /// `None` if only the worker will see the ARN.
    pub fn service(&self) -> Option<&str> {
        let in_arn = Arn::service_of(self.source());
        match (in_arn.filter(|service| !unknown::is_in(service)), &self.origin) {
            (Some(service), _) => Some(service),
            (None, MappingOrigin::Template { service: Some(service), .. }) => Some(service),
            (None, _) if self.fields.has("Topics") => Some("kafka"),
            (None, _) => None,
        }
    }

    /// The sources that may read it. If its service is unknown, its fields tell.
    fn candidates(&self, registry: Registry) -> impl Iterator<Item = ImportedSource> {
        ImportedSource::all(registry).filter(|source| match self.service() {
            Some(service) => source.import.service() == service,
            None => source.import.is_likely(&self.fields),
        })
    }

    /// Why no source reads it.
    pub fn obstacle(&self, registry: Registry) -> String {
        let doubt = self.candidates(registry).find_map(|source| source.import.doubt(&self.fields));
        doubt.map(str::to_owned).unwrap_or_else(|| {
            let supported = ImportedSource::service_names(registry);
            format!(
                "only {supported} are supported, and its source is {}",
                self.service().unwrap_or_default()
            )
        })
    }

    /// Which of its source's queues it reads, if the ARN stands for several.
    pub fn queue(&self) -> String {
        self.reader.map(|source| source.import.queue_in(&self.fields)).unwrap_or_default()
    }

    pub fn likely_service(&self) -> Option<&str> {
        self.service().or_else(|| Some(self.reader?.import.service()))
    }

    /// The source's ARN after the account, less the number that ends a fan-out consumer's.
    pub fn resource(&self) -> &str {
        Arn::parse(self.source()).and_then(|arn| arn.resource.split(':').next()).unwrap_or(self.source())
    }
}

#[derive(Clone, PartialEq)]
pub(super) enum MappingOrigin {
    Lambda,
    /// With the service that it reads, if the template says so apart from the ARN.
    Template {
        logical_id: String,
        service: Option<String>,
    },
}

/// A function's name or ARN, taken apart. Any part may be unknown.
#[derive(Clone, Default, PartialEq)]
pub(super) struct FunctionId {
    /// The ARN before the name, if all of that is known.
    prefix: Option<String>,
    region: Option<String>,
    account: Option<String>,
    pub name: String,
    /// An alias or a version, but not `$LATEST`.
    pub qualifier: Option<String>,
}

impl FunctionId {
    pub fn parse(text: &str) -> Self {
        let known = |part: &str| (!unknown::is_in(part)).then(|| part.to_owned());
        let text = text.trim();
        let arn =
            Arn::parse(text).filter(|arn| arn.service == "lambda" && arn.resource.starts_with("function:"));
        let parts: Vec<&str> = arn.map_or(text, |arn| arn.resource).split(':').collect();
        let (mut id, rest) = match (arn, &parts[..]) {
            (Some(arn), _) => {
                let prefix = known(&Arn { resource: "function:", ..arn }.to_string());
                let id = Self {
                    prefix,
                    region: known(arn.region),
                    account: known(arn.account),
                    ..Self::default()
                };
                (id, &parts[1..])
            }
            (None, [account, "function", _, ..]) => {
                (Self { account: known(account), ..Self::default() }, &parts[2..])
            }
            (None, _) => (Self::default(), &parts[..]),
        };
        id.name = rest[0].into();
        id.qualifier = Some(rest[1..].join(":")).filter(|text| !text.is_empty() && text != "$LATEST");
        id
    }

    /// Aliases and versions aside. A region or an account that one side lacks does not set them apart.
    pub fn is_same_function(&self, other: &Self) -> bool {
        let agree =
            |one: &Option<String>, other: &Option<String>| one.is_none() || other.is_none() || one == other;
        !self.name.is_empty()
            && self.name == other.name
            && agree(&self.region, &other.region)
            && agree(&self.account, &other.account)
    }

    /// With the region and the account of a fuller name for the same function.
    pub fn placed_as(&self, other: &Self) -> Self {
        let fuller = if self.prefix.is_some() { self } else { other };
        Self { qualifier: self.qualifier.clone(), ..fuller.clone() }
    }

    /// The ARN if that is known, or else the name.
    pub fn address(&self) -> String {
        let qualifier = self.qualifier.as_ref().map(|qualifier| format!(":{qualifier}"));
        format!("{}{}{}", self.prefix.as_deref().unwrap_or(""), self.name, qualifier.unwrap_or_default())
    }
}
