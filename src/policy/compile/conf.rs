//! Compiling a Spark conf, and the files that it names.

use std::path::{Path, PathBuf};

use super::settings::{Conf, LocatedValue};
use super::{CONTINUED, Compiler};
use crate::model::Role;
use crate::model::syntax::Quoted;
use crate::policy::Settings;
use crate::policy::diagnostic::{Severity, SourceLocation};
use crate::policy::stored::Kind;
use crate::spark::properties::{self, Property};
use crate::spark::{self, Key};

pub struct RoleSettings {
    pub driver: Settings,
    pub executor: Settings,
}

impl Compiler<'_> {
    /// The file that a conf value names, beside the file that holds the value.
    pub(super) fn local_file(
        &mut self,
        written: &LocatedValue<'_>,
        conf: &Conf<'_>,
    ) -> Option<PathBuf> {
        let name = written.value.strip_prefix("file://").unwrap_or(&written.value);
        if name.contains("://") {
            self.warn(
                written.value_at,
                "berth reads only local files, so it does not apply this one",
            );
            return None;
        }
        let folder = written.value_at.file.parent().filter(|_| !name.is_empty())?;
        let named = folder.join(name);
        // The path may be one in Spark's image, and a mounted Secret has no folders. So a file that
        // is missing is looked for by its name alone, unless another value has that name too.
        let beside = folder.join(named.file_name().unwrap_or_default());
        let is_namesake = |other: &LocatedValue<'_>| {
            other.value != written.value && Path::new(&other.value).file_name() == named.file_name()
        };
        if (self.read)(&named).is_ok()
            || conf.values().any(is_namesake)
            || (self.read)(&beside).is_err()
        {
            return Some(named);
        }
        let note = format!("this file is not here, so berth reads {}", beside.display());
        self.diagnostics.push(written.value_at.finding(Severity::Note, note));
        Some(beside)
    }

    fn template_of_conf(&mut self, conf: &Conf<'_>, role: Role) -> Option<Settings> {
        let written = conf.get(&spark::role_key(role, spark::TEMPLATE_FILE))?;
        let file = self.local_file(written, conf)?;
        let template = self.yaml_file(&file, Kind::PodTemplate, Some(written.value_at))?;
        Some(self.template_settings(&file, &template))
    }

    pub(super) fn conf_file<'f>(
        &mut self,
        file: &'f Path,
        named_at: Option<SourceLocation<'_>>,
    ) -> Conf<'f> {
        let place = |position| SourceLocation { file, position: Some(position) };
        let text = self.text_of(file, Kind::SparkConf, named_at).unwrap_or_default();
        let properties = properties::parse(&text).unwrap_or_else(|error| {
            self.error(place(error.0), error);
            Vec::new()
        });
        for property in &properties {
            self.check_continuation(file, property);
        }
        if !properties.is_empty() && !properties.iter().any(|one| one.key.starts_with("spark.")) {
            self.warn(
                SourceLocation::whole(file),
                "no key starts with `spark.`; is this a spark-defaults.conf?",
            );
        }
        (properties.into_iter())
            .map(|property| {
                let (key_at, value_at) = (place(property.key_at), place(property.value_at));
                (property.key, LocatedValue { value: property.value, key_at, value_at })
            })
            .collect()
    }

    /// For a conf value that may land on a pod.
    pub(super) fn check_encoding(&mut self, written: &LocatedValue<'_>) {
        if written.value.contains(char::REPLACEMENT_CHARACTER) {
            self.error(written.value_at, "this value is not UTF-8; save the file as UTF-8");
        }
    }

    fn check_continuation(&mut self, file: &Path, property: &Property) {
        let Property { key, key_at, last_line, swallowed_keys, .. } = property;
        if *last_line > key_at.line {
            self.continued.push((file.into(), key_at.line..=*last_line));
        }
        if swallowed_keys
            .iter()
            .any(|swallowed| spark::is_applied(key) || spark::is_applied(swallowed))
        {
            self.error(SourceLocation { file, position: Some(*key_at) }, CONTINUED);
        }
    }

    /// In order of precedence: the role's conf key, the generic conf key, `set`, the template that
    /// the conf names, and the rule's `inline` template.
    pub(super) fn spark_settings(
        &mut self,
        conf: &Conf<'_>,
        inline: &Settings,
        set: &Settings,
    ) -> RoleSettings {
        let mut known = Vec::new();
        for (text, written) in conf {
            if let Some(key) = Key::parse(text) {
                self.check_encoding(written);
                let setting = self.setting(&key.target, written, key.role);
                known.push((key, setting));
            } else if let Some(warning) = spark::not_applied(text) {
                self.warn(written.key_at, format!("{}: {warning}", Quoted(text)));
            }
        }
        let mut of_role = |role| {
            let mut settings = inline.clone();
            settings
                .extend(self.template_of_conf(conf, role).into_iter().flatten().chain(set.clone()));
            for layer in [None, Some(role)] {
                let of_layer = known.iter().filter(|(key, _)| key.role == layer);
                settings
                    .extend(of_layer.map(|(key, setting)| (key.target.clone(), setting.clone())));
            }
            settings
        };
        RoleSettings { driver: of_role(Role::Driver), executor: of_role(Role::Executor) }
    }
}
