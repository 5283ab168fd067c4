import "uplot/dist/uPlot.min.css";
import "./styles/base.css";
import "./styles/layout.css";
import "./styles/components.css";
import "./styles/table.css";
import "./styles/chart.css";

import { render } from "preact";

import { App } from "./app";

render(<App />, document.body.appendChild(document.createElement("div")));
