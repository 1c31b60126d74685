// Types that the console's modules share.

type Child = import("preact").ComponentChildren;
type Attributes = Record<string, string | number | boolean | null | undefined | ((event: never) => unknown)>;
type Query = Record<string, string | number | boolean | null | undefined>;
type Tone = "neutral" | "good" | "warn" | "bad" | "info";
/** An event of a form's control. */
type Edit = { currentTarget: HTMLInputElement };
/** What came of an act, in words. Plain text is a success. */
type Outcome = string | { tone: Tone; text: string };
/** A table column. `sort` is the API's field to sort by; a `minor` column is left out on a phone. */
interface Column<T> {
  title: Child;
  cell: (row: T) => Child;
  numeric?: boolean;
  minor?: boolean;
  sort?: string;
}

declare const uPlot: typeof import("uplot");
