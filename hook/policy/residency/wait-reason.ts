// Why a swapping slice has to wait. It is stored in the slice's record, for `ps`.

export type WaitReason = Readonly<{
  /**
   * "turn": others of its class are having theirs. "priority": a higher class needs the room.
   * "stuck": another slice does not move out. "full": it would not fit even if all others did.
   * "moving": it has been granted room, which others have not yet left.
   */
  cause: "turn" | "priority" | "stuck" | "full" | "moving";
  /** Of a slice that is in the way. Untrusted text. */
  name?: string | undefined;
}>;
