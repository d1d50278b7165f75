//! Gives each type the name that C programs call it by.

use anyhow::{Context, Result, ensure};

use super::model::{Alias, Header, Type};

/// Replaces struct tags and bindgen's invented names.
pub fn assign(header: &mut Header) -> Result<()> {
    let records = header.records.iter().map(|record| record.name.clone());
    let enums = header.enums.iter().map(|item| item.name.clone());
    for tag in records.chain(enums).collect::<Vec<_>>() {
        adopt_typedef(header, &tag);
    }
    name_nested_records(header)
}

/// `CUmemLocation_st` becomes `CUmemLocation`, and `CUmemLocation_v1` an alias of it. An alias
/// would not do for the main name: it cannot construct a newtype, and it has no page in the docs.
fn adopt_typedef(header: &mut Header, tag: &str) {
    let first_alias_of = |header: &Header, name: &str| {
        let mut aliases = header.aliases.iter();
        aliases.position(|alias| alias.target.name() == Some(name))
    };
    let Some(index) = first_alias_of(header, tag) else {
        return;
    };
    let typedef = header.aliases.remove(index).name;
    header.rename(tag, &typedef);

    let (plain, _) = split_revision(&typedef);
    if let Some(index) = first_alias_of(header, &typedef)
        && header.aliases[index].name == plain
    {
        header.rename(&typedef, plain);
        header.aliases[index] = Alias {
            target: Type::Named(plain.to_owned()),
            name: typedef,
        };
    }
}

/// A record defined inside another is named after its place: `CUmemLocation_u_localized`.
fn name_nested_records(header: &mut Header) -> Result<()> {
    // bindgen lists a record before those inside it, so a parent has its final name in time.
    for index in 0..header.records.len() {
        let name = header.records[index].name.clone();
        if !name.contains("__bindgen") && !name.ends_with("_st") {
            continue;
        }
        let place = header.records[..index].iter().find_map(|parent| {
            let mut fields = parent.fields.iter();
            let field = fields.find(|field| field.ty.name() == Some(&name))?;
            Some(format!("{}_{}", parent.name, field.name))
        });
        let place = place.with_context(|| format!("{name} has no typedef and is no field"))?;
        header.rename(&name, &place);
        header.records[index].is_nested = true;
    }
    for item in &header.enums {
        ensure!(!item.name.contains("_bindgen"), "an enum has no name");
    }
    Ok(())
}

/// Splits `cuMemAlloc_v2` into `cuMemAlloc` and 2. A name with no suffix is revision 1.
pub fn split_revision(name: &str) -> (&str, usize) {
    name.rsplit_once("_v")
        .and_then(|(base, digits)| Some((base, digits.parse().ok()?)))
        .unwrap_or((name, 1))
}

#[cfg(test)]
mod tests {
    use super::super::parse;
    use super::*;

    #[test]
    fn records_take_their_typedef_and_nested_ones_their_place() {
        let mut header = parse::header(
            "struct Place_st { __bindgen_anon_1: Place_st__bindgen_ty_1, next: *mut Place_st }
             union Place_st__bindgen_ty_1 { id: c_int }
             type Place_v1 = Place_st;
             type Place = Place_v1;",
        )
        .unwrap();
        assign(&mut header).unwrap();

        let [place, inner] = &header.records[..] else {
            panic!("two records went in");
        };
        assert_eq!((&*place.name, place.is_nested), ("Place", false));
        assert_eq!((&*inner.name, inner.is_nested), ("Place_u", true));
        assert_eq!(place.fields[0].ty.to_string(), "Place_u");
        assert_eq!(place.fields[1].ty.to_string(), "*mut Place");
        assert_eq!(header.aliases.len(), 1);
        assert_eq!(header.aliases[0].name, "Place_v1");
        assert_eq!(header.aliases[0].target.to_string(), "Place");
    }
}
