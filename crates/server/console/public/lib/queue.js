// Tells the kinds of queues apart.

/** Its messages stay when they are read, so they are no backlog. @param {Queue} queue */
export const isStream = (queue) => queue.type === "stream";

/** It serves its keys in turn. @param {Queue} queue */
export const isFair = (queue) => queue.key_count != null;
