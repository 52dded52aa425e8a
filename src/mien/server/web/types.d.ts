// Types shared by the page's modules. The response types mirror /openapi.json.

/** A child of an element. Falsy values are skipped, so a child can be conditional. */
export type Child = Node | string | false | 0 | null | undefined;
export type Children = Child | Child[];

/** A completed change: the message for the user and, if the change is reversible, a function that reverts it. */
export interface Change {
  message: string;
  undo?: () => Promise<unknown>;
}

/** A screen of the page. The router attaches `node` while the view is active. */
export interface View {
  node: HTMLElement;
  /** Load the data for `parameters` and render it. `signal` is aborted by the next refresh of any view. */
  refresh: (parameters: URLSearchParams, signal: AbortSignal) => Promise<void>;
  /** Render, before the refresh, whatever depends on the URL alone. */
  applyParameters?: (parameters: URLSearchParams) => void;
  /** Update what changes without a new revision. Resolves to true if the view needs a refresh. */
  poll?: (signal: AbortSignal) => Promise<boolean>;
  pollIntervalMilliseconds?: number;
  /** Called when a request fails, to remove whatever must not be shown out of date. */
  markOutdated?: () => void;
  /** True if a change to the library alone needs no refresh. */
  ignoresLibrary?: boolean;
}

export interface DialogContext {
  /** Aborted when the user cancels the dialog. */
  signal: AbortSignal;
  /** Where the action may show a progress bar. */
  statusElement: HTMLElement;
}

/** The result of the name dialog. */
export interface NameChoice extends DialogContext {
  /** The gallery's spelling if the person exists, otherwise `typedName`. */
  name: string;
  typedName: string;
}

export type ImageFactory = () => HTMLElement | Promise<HTMLElement>;

/** The form fields that select a face in an upload. Without `face`, the server takes the main face. */
export type FaceForm = { image: File; face?: number };

/** A face in an upload. `name` is the server's identification, or null. */
export interface UploadedFace {
  name: string | null;
  form: FaceForm;
  createCrop: ImageFactory;
}

/** Library face ids and group ids. */
export type LibrarySelection = { faces?: number[]; groups?: number[] };

/** x0, y0, x1, y1 in pixels of the upright image. */
export type Box = [number, number, number, number];

export interface Size {
  width: number;
  height: number;
}

/** An enrolled face or a rejection. */
export interface GalleryRecord {
  id: string;
  name: string;
}

export interface EnrolledFace extends GalleryRecord {
  is_new: boolean;
}

export interface Person {
  name: string;
  faces: number;
}

export interface Face {
  box: Box;
  covered: string[];
  problems: string[];
}

export interface Identification extends Face {
  name: string | null;
  score: number;
  threshold: number;
  in_words: string;
  candidates: { name: string; score: number }[];
  rejection: GalleryRecord | null;
}

export interface Detections<FaceType extends Face = Face> extends Size {
  faces: FaceType[];
}

export interface BestPair {
  same: boolean;
  in_words: string;
  probe: number;
  reference: number;
}

export interface LibraryFace {
  id: number;
  name: string | null;
  is_confirmed: boolean;
  is_ignored: boolean;
  box: Box;
  photo: number | null;
  /** Seconds into the video, or null in an image. */
  moment: number | null;
}

export interface FaceGroup {
  id: number;
  size: number;
  faces: LibraryFace[];
  suggestion: string | null;
}

export interface Photo extends Size {
  id: number;
  path: string;
  is_video: boolean;
  taken: string;
  is_date_guessed: boolean;
  companions: string[];
  faces: LibraryFace[];
  moment: number | null;
  /** Null unless the search is by face. */
  score: number | null;
}

export interface LibraryCounts {
  files: number;
  faces: number;
  groups: number;
  questions: number;
}

export interface LibraryPerson {
  name: string;
  files: number;
}

export interface ConnectionStatus {
  name: string;
  up: boolean;
  problem: string | null;
}

export interface CameraStatus extends ConnectionStatus {
  since: string;
  present: (string | null)[];
  motion: boolean;
  visits: Omit<ActiveVisit, "camera">[];
  overloaded: boolean;
}

/** `name` is null for a stranger. `live` is false for a print or a screen, and null if undecided. */
export interface Visitor {
  name: string | null;
  live: boolean | null;
}

export interface CameraFrame {
  sequence: number;
  /** A data URL. */
  image: string;
  /** The boxes are in fractions of the frame. */
  faces: (Visitor & { box: Box })[];
}

/** A visit in progress. */
export interface ActiveVisit extends Visitor {
  /** The key, which the stored visit keeps. */
  visit: string;
  camera: string;
  time: string;
  until: string;
}

export interface Visit extends ActiveVisit {
  id: number;
  group: number | null;
  has_frame: boolean;
}

export interface AttendanceRow {
  date: string;
  name: string;
  first: string | null;
  last: string | null;
  visits: number;
}

export interface Revision {
  gallery: string;
  library: string;
}

export interface Action {
  id: number;
  description: string;
  time: string | null;
}

export interface ForgetPreview {
  enrolled_faces: number;
  faces: number;
  photos: number;
  visits: number;
  doubtful: LibraryFace[];
}

export interface LibraryStatus {
  state: "idle" | "indexing" | "tagging";
  done: number;
  total: number;
  /** Grows whenever indexing may have changed a result. */
  revision: number;
  directories: string[];
  error: string | null;
  last_index:
    | (Record<"read" | "moved" | "removed" | "unreadable", number> & { skipped: Record<string, number> })
    | null;
  last_tag: { written: number; unchanged: number; failed: number } | null;
}

export interface ApiKey {
  name: string;
  scopes: string[];
  created: string;
}

export interface AuditEntry {
  id: number;
  time: string;
  actor: string;
  action: string;
  people: string[];
}

export interface JsonSchema {
  $ref?: string;
  anyOf?: JsonSchema[];
  type?: string;
  format?: string;
  contentMediaType?: string;
  description?: string;
  default?: unknown;
  enum?: string[];
  items?: JsonSchema;
  properties?: Record<string, JsonSchema>;
  required?: string[];
}

export interface OpenApiParameter {
  name: string;
  in: string;
  required?: boolean;
  schema: JsonSchema;
}

type OpenApiBody = { content?: Record<string, { schema: JsonSchema } | undefined> };

export interface OpenApiOperation {
  tags: string[];
  summary: string;
  description: string;
  parameters?: OpenApiParameter[];
  requestBody?: OpenApiBody;
  responses: Record<string, OpenApiBody>;
}

export interface OpenApiDocument {
  paths: Record<string, Record<string, OpenApiOperation>>;
  components: { schemas: Record<string, JsonSchema> };
}
