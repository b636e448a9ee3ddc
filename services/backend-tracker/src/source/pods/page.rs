//! Reads one page of a list, a Pod at a time.
//!
//! To parse the whole page first takes several times the allocator's work, since what is kept of
//! each Pod then lands among the remains of five hundred others.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserializer,
    de::{DeserializeOwned, DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};

use super::{
    object::{ListMetadata, PodObject},
    partial::UntypedPod,
    wire::Malformed,
};

/// Gives each Pod to `take` as soon as it is read.
pub(super) fn parse_page(
    json: &str,
    mut take: impl FnMut(PodObject),
) -> Result<ListMetadata, Malformed> {
    let mut taken: usize = 0;
    let whole = parse_items(json, |pod: PodObject| {
        taken += 1;
        take(pod);
    });
    // One Pod must not cost the page, so the rest are read again, each on its own.
    whole.or_else(|_| {
        parse_items(json, |pod: UntypedPod| match taken.checked_sub(1) {
            Some(left) => taken = left,
            None => take(pod.into()),
        })
    })
}

fn parse_items<T: DeserializeOwned>(
    json: &str,
    take: impl FnMut(T),
) -> Result<ListMetadata, Malformed> {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    let metadata = deserializer.deserialize_map(Page(Items(take, PhantomData)))?;
    deserializer.end()?;
    Ok(metadata)
}

struct Page<T, F>(Items<T, F>);

struct Items<T, F>(F, PhantomData<T>);

impl<'de, T: DeserializeOwned, F: FnMut(T)> Visitor<'de> for Page<T, F> {
    type Value = ListMetadata;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a PodList")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<ListMetadata, A::Error> {
        let mut metadata: Option<ListMetadata> = None;
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "metadata" => metadata = Some(map.next_value()?),
                "items" => map.next_value_seed(&mut self.0)?,
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        metadata.ok_or_else(|| Error::missing_field("metadata"))
    }
}

impl<'de, T: DeserializeOwned, F: FnMut(T)> DeserializeSeed<'de> for &mut Items<T, F> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, T: DeserializeOwned, F: FnMut(T)> Visitor<'de> for &mut Items<T, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pods")
    }

    /// Go writes an empty list as null.
    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(object) = items.next_element()? {
            self.0(object);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_list_is_a_page() {
        let names = |json: &str| {
            let mut names = Vec::new();
            parse_page(json, |pod| names.push(pod.metadata.name)).ok().map(|_| names.concat())
        };
        let two = r#"{"items": [{"metadata": {"name": "a"}}, {"metadata": {"name": "b"}}], "metadata": {}}"#;
        assert_eq!(names(two).unwrap(), "ab");
        assert_eq!(names(r#"{"kind": "PodList", "metadata": {}, "items": null}"#).unwrap(), "");
        for bad in ["{}", "[]", r#"{"metadata": {}, "items": 1}"#, &two[..50], &two.repeat(2)] {
            assert_eq!(names(bad), None, "{bad}");
        }
    }
}
