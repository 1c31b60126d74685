//! The fields that a request names in `columns` or `sort`.

use serde_json::{Value, json};

use super::Call;

/// The names that lead to a field within objects.
pub(super) type Path = Vec<String>;

/// Dotted paths, such as `message_stats.publish`.
pub(super) fn paths(call: &Call, parameter: &str) -> Vec<Path> {
    let list = call.query.get(parameter).into_iter().flat_map(|list| list.split(',')).filter(|path| !path.is_empty());
    list.take(100).map(|path| path.split('.').map(str::to_owned).collect()).collect()
}

pub(super) fn field<'a>(object: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(object, |value, name| value.get(name))
}

pub(super) fn cut(object: Value, columns: &[Path]) -> Value {
    if columns.is_empty() {
        return object;
    }
    let mut kept = json!({});
    for (path, value) in columns.iter().filter_map(|path| Some((path, field(&object, path)?))) {
        *path.iter().fold(&mut kept, |parent, name| &mut parent[name]) = value.clone();
    }
    kept
}
