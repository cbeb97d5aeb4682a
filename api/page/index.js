// Starts the parts of the page.

import { acceptFixtures } from "./fixtures.js";
import { watchServer } from "./overview.js";
import { offerModels, openPlayground } from "./playground.js";

acceptFixtures();
await openPlayground(); // first, so that fetching its example does not show as a call
watchServer(offerModels);
