// Types that the console's modules share.

type Child = Node | string | number | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | null | undefined | ((event: never) => unknown)>;
type Query = Record<string, string | number | boolean | null | undefined>;
type Tone = "neutral" | "good" | "warn" | "bad" | "info";
/** A table column. `sort` is the API's field to sort by; a `minor` column is left out on a phone. */
interface Column<T> {
  title: Child;
  cell: (row: T) => Child;
  numeric?: boolean;
  minor?: boolean;
  sort?: string;
}

declare const uPlot: typeof import("uplot");
