import { report } from '../../report.mjs';

export async function GET() {
  return Response.json(await report());
}
