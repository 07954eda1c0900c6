//! The real script, on a Redis that `server.lua` plays.

use mlua::{Function, IntoLuaMulti, Lua, Table};

use crate::scheduler::protocol::Millis;
use crate::shared::redis::script::{Address, SYNC};

/// The server's clock, when the simulation's is at 0.
const EPOCH: Millis = 1.7e12;

pub struct Server {
    lua: Lua,
    state: Table,
    script: Function,
}

impl Server {
    pub fn new(address: &Address) -> Self {
        let lua = Lua::new();
        super::libraries::install(&lua).unwrap();
        let state = lua.load(include_str!("server.lua")).eval().unwrap();
        lua.globals().set("KEYS", address.keys()).unwrap();
        Self { script: lua.load(SYNC).set_name("script").into_function().unwrap(), lua, state }
    }

    /// Returns `None` if a later call has overtaken this one.
    pub fn call(&self, arguments: &[Vec<u8>], now: Millis) -> Option<Vec<u8>> {
        self.state.set("now", EPOCH + now).unwrap();
        let arguments: Vec<_> = arguments.iter().map(|bytes| self.lua.create_string(bytes).unwrap()).collect();
        self.lua.globals().set("ARGV", arguments).unwrap();
        let reply = self.script.call::<mlua::LuaString>(()).map(|text| text.as_bytes().to_vec());
        reply.inspect_err(|error| assert!(error.to_string().contains("overtaken"), "{error}")).ok()
    }

    pub fn describe(&self) -> String {
        self.state.get::<Function>("describe").unwrap().call(()).unwrap()
    }

    pub fn dump(&self) -> Table {
        self.state.get::<Function>("dump").unwrap().call(()).unwrap()
    }

    /// Without a dump, it begins empty.
    pub fn restore(&self, dump: Option<Table>) {
        self.state.get::<Function>("restore").unwrap().call(dump).unwrap()
    }

    /// Returns each message as its channel and its text.
    pub fn take_published(&self) -> Vec<[String; 2]> {
        let mut published: Vec<[String; 2]> = self.state.get("published").unwrap();
        self.state.set("published", self.lua.create_table().unwrap()).unwrap();
        published.sort();
        published
    }

    pub fn count(&self, what: &str, arguments: impl IntoLuaMulti) -> f64 {
        self.state.get::<Function>(what).unwrap().call(arguments).unwrap()
    }
}
