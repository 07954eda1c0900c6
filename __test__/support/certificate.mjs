import { execFile } from 'node:child_process';
import { readFile, writeFile } from 'node:fs/promises';
import { isIP } from 'node:net';
import { join } from 'node:path';
import { promisify } from 'node:util';

const NEW_KEY = 'req -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -pkeyopt ec_param_enc:named_curve -nodes';

const openssl = (folder, args) => promisify(execFile)('openssl', args.split(' '), { cwd: folder });

async function filesIn(folder, authority) {
  const [caFile, certFile, keyFile] = [authority, 'server.pem', 'server.key'].map((name) => join(folder, name));
  const [ca, cert, key] = await Promise.all([caFile, certFile, keyFile].map((file) => readFile(file, 'utf8')));
  return { ca, cert, key, caFile, certFile, keyFile };
}

/** Makes an authority in `folder`, and a certificate that it signs for `host`. A client can use it too. */
export async function makeCertificate(folder, host) {
  await writeFile(join(folder, 'extensions'), `subjectAltName=${isIP(host) ? 'IP' : 'DNS'}:${host}`);
  await openssl(folder, `${NEW_KEY} -x509 -days 1 -subj /CN=authority -keyout ca.key -out ca.pem`);
  await openssl(folder, `${NEW_KEY} -subj /CN=server -keyout server.key -out server.csr`);
  await openssl(
    folder,
    'x509 -req -sha256 -days 1 -in server.csr -CA ca.pem -CAkey ca.key -set_serial 1 -extfile extensions -out server.pem',
  );
  return filesIn(folder, 'ca.pem');
}

/** One that is its own authority, and marked as one, as `openssl req -x509` makes them. */
export async function makeSelfSigned(folder, commonName, altName, { expired } = {}) {
  const extensions = ['basicConstraints=critical,CA:TRUE', ...(altName ? [`subjectAltName=${altName}`] : [])];
  await writeFile(join(folder, 'config'), `[req]\ndistinguished_name=name\n[name]\n[own]\n${extensions.join('\n')}\n`);
  const subject = `-subj /O=spillway/CN=${commonName} -config config -extensions own`;
  await openssl(folder, `${NEW_KEY} -x509 -days 1 ${subject} -keyout server.key -out server.pem`);
  // It ends in the second in which it was made.
  if (expired) await openssl(folder, 'x509 -in server.pem -signkey server.key -days 0 -out server.pem');
  return filesIn(folder, 'server.pem');
}
