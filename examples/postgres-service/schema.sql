CREATE TABLE accounts (
  name text PRIMARY KEY,
  balance integer NOT NULL CHECK (balance >= 0)
);

CREATE TABLE transfers (
  id text PRIMARY KEY,
  payer text NOT NULL REFERENCES accounts,
  payee text NOT NULL REFERENCES accounts,
  amount integer NOT NULL CHECK (amount > 0)
);

INSERT INTO accounts VALUES ('north', 100), ('south', 100);
