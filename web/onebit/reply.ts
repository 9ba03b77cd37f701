// Turns the worker's updates for one reply into an async iterable.

import type { Pending } from "./connection.js";
import type { Piece, Reply, Result } from "./types.js";

// `start` makes the call. Its pieces are buffered, so that any number of readers can iterate over them.
export function streamReply(start: (onPiece: (piece: Piece) => void) => Pending<Result>): Reply {
  const pieces: Piece[] = [];
  const sleepers: (() => void)[] = [];
  let ended = false;
  const wake = () => sleepers.splice(0).forEach((resume) => resume());
  const end = () => {
    ended = true;
    wake();
  };
  const { done, cancel } = start((piece) => {
    pieces.push(piece);
    wake();
  });
  done.then(end, end);

  async function* read(): AsyncGenerator<Piece> {
    try {
      for (let next = 0; next < pieces.length || !ended; ) {
        const piece = pieces[next];
        if (piece === undefined) {
          await new Promise<void>((resume) => sleepers.push(resume));
        } else {
          next++;
          yield piece;
        }
      }
      await done;
    } finally {
      if (!ended) cancel();
    }
  }
  return { result: done, cancel, [Symbol.asyncIterator]: read };
}
