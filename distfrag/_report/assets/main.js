byId("curves").append(...data.curves.map(chart));
if (byId("clusters")) startClusters();
if (byId("explorer")) startExplorer();
