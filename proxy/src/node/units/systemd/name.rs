//! The parts of a service's name, such as `k3s-agent@edge`, given without `.service`.

#[derive(Clone, Copy)]
pub(super) struct UnitName<'a> {
    pub(super) whole: &'a str,
    /// The part before `@`, or else the whole name.
    pub(super) prefix: &'a str,
    pub(super) instance: Option<&'a str>,
}

impl<'a> UnitName<'a> {
    pub(super) fn new(whole: &'a str) -> Self {
        match whole.split_once('@') {
            Some((prefix, instance)) => Self { whole, prefix, instance: Some(instance) },
            None => Self { whole, prefix: whole, instance: None },
        }
    }

    /// The names that the unit's file may have: its own, then its template's.
    pub(super) fn file_names(self) -> Vec<String> {
        let mut names = vec![format!("{}.service", self.whole)];
        if self.instance.is_some() {
            names.push(format!("{}@.service", self.prefix));
        }
        names
    }

    /// The names whose drop-ins apply, strongest first. `k3s-.service` applies to `k3s-agent`.
    pub(super) fn drop_in_names(self) -> Vec<String> {
        let mut names = self.file_names();
        let dashes = self.prefix.rmatch_indices('-').map(|(index, _)| index);
        let prefixes: Vec<_> = dashes.map(|index| &self.prefix[..=index]).collect();
        for prefix in &prefixes {
            names.push(format!("{prefix}.service"));
        }
        if let Some(instance) = self.instance {
            for prefix in prefixes {
                names.push(format!("{prefix}@{instance}.service"));
                names.push(format!("{prefix}@.service"));
            }
        }
        names
    }
}
