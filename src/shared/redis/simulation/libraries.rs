//! The two libraries that Redis gives a script, as far as ours uses them.

use mlua::{Lua, Result, Value, Variadic};
use rmpv::ValueRef;

pub fn install(lua: &Lua) -> Result<()> {
    let (cmsgpack, structs) = (lua.create_table()?, lua.create_table()?);
    let pack = |lua: &Lua, values: Variadic<Value>| {
        lua.create_string(values.iter().map(packed).collect::<Result<Vec<_>>>()?.concat())
    };
    cmsgpack.set("pack", lua.create_function(pack)?)?;
    let unpack = |lua: &Lua, text: mlua::LuaString| {
        let bytes = text.as_bytes();
        let mut rest = &bytes[..];
        let values = std::iter::from_fn(|| (!rest.is_empty()).then(|| rmpv::decode::read_value_ref(&mut rest)));
        values.map(|value| unpacked(lua, value.map_err(mlua::Error::external)?)).collect::<Result<Variadic<_>>>()
    };
    cmsgpack.set("unpack", lua.create_function(unpack)?)?;

    // Every format is little-endian doubles.
    let pack = |lua: &Lua, (_, numbers): (String, Variadic<f64>)| {
        lua.create_string(numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>())
    };
    structs.set("pack", lua.create_function(pack)?)?;
    let unpack = |_: &Lua, (format, text, from): (String, mlua::LuaString, usize)| {
        let end = from + 8 * (format.len() - 1);
        let numbers = text.as_bytes()[from - 1..end - 1]
            .as_chunks()
            .0
            .iter()
            .map(|it| f64::from_le_bytes(*it))
            .collect::<Vec<_>>();
        Ok(numbers.into_iter().chain([end as f64]).collect::<Variadic<_>>())
    };
    structs.set("unpack", lua.create_function(unpack)?)?;
    lua.globals().set("cmsgpack", cmsgpack)?;
    lua.globals().set("struct", structs)
}

fn packed(value: &Value) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut write = |value: ValueRef| rmpv::encode::write_value_ref(&mut bytes, &value).map_err(mlua::Error::external);
    match value {
        Value::Nil => write(ValueRef::Nil)?,
        Value::Boolean(flag) => write(ValueRef::Boolean(*flag))?,
        Value::Integer(number) => write((*number).into())?,
        Value::Number(number) => write((*number).into())?,
        // Redis writes any bytes as a string, which rmpv does only for UTF-8.
        Value::String(text) => {
            bytes = [&[0xdb][..], &(text.as_bytes().len() as u32).to_be_bytes(), &text.as_bytes()].concat()
        }
        Value::Table(table) => {
            let mut pairs = table
                .pairs()
                .map(|pair| pair.and_then(|(key, value)| Ok([packed(&key)?, packed(&value)?])))
                .collect::<Result<Vec<_>>>()?;
            pairs.sort();
            let is_list = (1..=pairs.len()).all(|index| table.contains_key(index).unwrap_or(false));
            bytes.push(if is_list { 0xdd } else { 0xdf });
            bytes.extend((pairs.len() as u32).to_be_bytes());
            bytes.extend(pairs.iter().flat_map(|pair| &pair[usize::from(is_list)..]).flatten());
        }
        other => panic!("the script packs {other:?}"),
    }
    Ok(bytes)
}

fn unpacked(lua: &Lua, value: ValueRef) -> Result<Value> {
    Ok(match value {
        ValueRef::Nil => Value::Nil,
        ValueRef::Boolean(flag) => Value::Boolean(flag),
        ValueRef::Integer(number) => Value::Number(number.as_f64().expect("every integer is near a double")),
        ValueRef::F64(number) => Value::Number(number),
        ValueRef::String(text) => Value::String(lua.create_string(text.as_bytes())?),
        ValueRef::Array(items) => Value::Table(
            lua.create_sequence_from(items.into_iter().map(|it| unpacked(lua, it)).collect::<Result<Vec<_>>>()?)?,
        ),
        ValueRef::Map(pairs) => {
            let pairs = pairs.into_iter().map(|(key, value)| Ok((unpacked(lua, key)?, unpacked(lua, value)?)));
            Value::Table(lua.create_table_from(pairs.collect::<Result<Vec<_>>>()?)?)
        }
        other => panic!("the script is sent {other:?}"),
    })
}
