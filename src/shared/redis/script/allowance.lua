-- Up to its allowance, a member may pass a freed permit to its own next task without asking, unless a higher priority has
-- lately been asked for. remote/allowance.rs is the member's side.

if not (next(limits.rates) or limits.per_key) then
  local TOP_LASTS, ALERTS_APART = 2500, 100
  local want, top = call.wants and call.wants[1], (totals.top_until or 0) > now and totals.top
  if want and want.weight > 0 and (not top or want.order <= top) then
    if top and want.order < top and me.turn and (totals.alerted_at or 0) + ALERTS_APART < now then
      totals.alerted_at = now
      alert_leaseholders()
    end
    top, totals.top, totals.top_until = want.order, want.order, now + TOP_LASTS
  end
  answer.allowance, answer.top = allowance(), top or nil
end
